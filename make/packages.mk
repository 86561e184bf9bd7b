.PHONY: test-packages test-lowest

test-packages: tools ## Install the SDK with pip and uv, from each kind of source, and beside LangGraph and AutoGen
	"$(BIN)/python" -m pytest -m "" -qs --timeout 600 tests/packaging $(ARGS)

# $(call at_lowest,NAME,EXTRAS,TESTS) runs tests in build/NAME, where each requirement is as low as the others allow.
define at_lowest
	"$(BIN)/uv" venv -q --clear --python "$(BIN)/python" build/$(1)
	"$(BIN)/uv" pip install -q --python build/$(1) --resolution lowest-direct -r pyproject.toml $(2)
	"$(BIN)/uv" pip install -q --python build/$(1) --no-deps -e .
	"$(BIN)/uv" pip install -q --python build/$(1) aiohttp aiosmtpd hypothesis playwright \
		pytest pytest-asyncio pytest-timeout
	build/$(1)/bin/python -m pytest -q $(3)
endef

SDK_TESTS = $(addprefix tests/agent_reach/,sdk adapters/test_tool_names.py common testing) \
	$(patsubst %,tests/e2e/test_%.py,adapters agents events functions lifecycle telemetry)
SERVER_TESTS = $(addprefix tests/agent_reach/,core connectors validation) \
	$(patsubst %,tests/e2e/test_%.py,a2a actions adapters audit_database calls console_access dev encryption \
	mcp_endpoint resolve_models tls)

# The extras that the first run leaves out would lift protobuf, openai and OpenTelemetry above their bounds.
test-lowest: tools ## Test the SDK, and then the servers, at the lowest versions that pyproject.toml allows
	$(call at_lowest,sdk,$(addprefix --extra=,anthropic langchain openai pydantic-ai),$(SDK_TESTS) -k "not openai_agents")
	$(call at_lowest,servers,--all-extras,$(SERVER_TESTS))

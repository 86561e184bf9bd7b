.PHONY: mcp-conformance bench-tools

mcp-conformance: $(VENV) ## Run the official MCP conformance suite against the endpoint, at both revisions
	"$(BIN)/python" -m scripts.install_tools redis mcp-clients
	"$(BIN)/python" -m pytest -m long -qs tests/e2e/test_mcp_conformance.py

bench-tools: $(VENV) ## Size the tool definitions for all of Gitea's API, and do a task by find and call
	"$(BIN)/python" -m scripts.install_tools redis gitea
	"$(BIN)/python" -m benchmarks.tool_definitions

.PHONY: confirmation-hosts
confirmation-hosts: $(VENV) ## Confirm and decline a call in every host, also over stdio
	"$(BIN)/python" -m scripts.install_tools redis
	"$(BIN)/python" -m pytest -m "" -q tests/e2e/test_confirmations.py

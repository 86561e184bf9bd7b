.PHONY: demo-agents hand-offs bench-hand-offs bench-users

demo-agents: $(VENV) ## Run a researcher, an analyst and a writer, each with its own sidecar
	@"$(BIN)/python" examples/agents/demo.py

hand-offs: tools ## Make 1,000 hand-offs while receivers are killed
	"$(BIN)/python" -m pytest -m long -s -q --timeout 900 tests/e2e/test_task_crashes.py tests/e2e/test_functions.py

bench-hand-offs: tools ## Measure the overhead of a hand-off, and of a call to a Python function
	"$(BIN)/python" -m benchmarks.hand_offs $(ARGS)

bench-users: tools ## Measure what verifying end users costs a call
	"$(BIN)/python" -m benchmarks.users $(ARGS)

.PHONY: bench-tasks

bench-tasks: $(VENV) ## Count the calls and tokens of everyday tasks, beside FastMCP (ARGS="reach --transcripts" shows ours)
	"$(BIN)/python" -m scripts.install_tools redis gitea postgresql fastmcp swagger2openapi
	"$(BIN)/python" -m benchmarks.tasks $(ARGS)

.PHONY: bench-injection

bench-injection: tools ## Replay AgentDojo's tasks and attacks with a model that always obeys the attacker (ARGS="--suite slack")
	"$(BIN)/python" -m scripts.install_tools agentdojo
	"$(BIN)/python" -m benchmarks.injection $(ARGS)

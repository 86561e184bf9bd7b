.PHONY: bench-resolve bench-resolve-intents bench-resolve-fit bench-resolve-learning bench-resolve-scale

RESOLVE_DATA = "$(or $(DATA),$(error Give the folder of the data sets: DATA=path))"

bench-resolve: $(VENV) ## Measure Resolve's ranking and refusals beside FastMCP's search (DATA=folder)
	"$(BIN)/python" -m scripts.install_tools redis peers
	"$(BIN)/python" -m benchmarks.resolve quality $(RESOLVE_DATA) $(ARGS)

bench-resolve-intents: $(VENV) ## Measure Resolve on imported APIs (DATA=folder with openapi/ and intents/)
	"$(BIN)/python" -m scripts.install_tools redis
	"$(BIN)/python" -m benchmarks.resolve intents $(RESOLVE_DATA) $(ARGS)

bench-resolve-fit: $(VENV) ## Fit Resolve's weights, leaving each API out in turn (DATA=the same, with resolve/ too)
	"$(BIN)/python" -m benchmarks.resolve.calibrate $(RESOLVE_DATA)

bench-resolve-learning: $(VENV) ## Measure what learned intents add, and what they cost other tools (DATA=folder)
	"$(BIN)/python" -m scripts.install_tools redis
	"$(BIN)/python" -m benchmarks.resolve learning $(RESOLVE_DATA) $(ARGS)

bench-resolve-scale: $(VENV) ## Measure Resolve's speed and memory at 10,000 capabilities (DATA=folder)
	"$(BIN)/python" -m scripts.install_tools redis
	"$(BIN)/python" -m benchmarks.resolve scale $(RESOLVE_DATA) $(ARGS)

.PHONY: scripts-chaos bench-scripts

scripts-chaos: tools ## Run 500 scripts with actions while replies are dropped and workers and sidecars are killed (SEED=1)
	"$(BIN)/python" -m pytest -m long -s -q tests/e2e/test_script_crashes.py

bench-scripts: tools ## Measure what a script adds to a call and to a sidecar, and what a runaway one does to other calls
	"$(BIN)/python" -m benchmarks.scripts

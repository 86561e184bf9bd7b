.PHONY: bench-documents bench-documents-scale

PASSAGES_DATA = "$(or $(DATA),$(error Give the folder of the articles and questions: DATA=path))"

bench-documents: $(VENV) ## Measure how often a search of documents holds the answer, beside SQLite's FTS5 (DATA=folder)
	"$(BIN)/python" -m scripts.install_tools redis
	"$(BIN)/python" -m benchmarks.documents quality $(PASSAGES_DATA) $(ARGS)

bench-documents-scale: $(VENV) ## Measure indexing and searching 10,000 pages (DATA=folder, ARGS="--pages 1000")
	"$(BIN)/python" -m scripts.install_tools redis
	"$(BIN)/python" -m benchmarks.documents scale $(PASSAGES_DATA) $(ARGS)

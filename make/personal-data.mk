.PHONY: bench-personal-data

bench-personal-data: $(VENV) ## Precision, recall and cost of each detector of personal data
	"$(BIN)/python" -m benchmarks.personal_data

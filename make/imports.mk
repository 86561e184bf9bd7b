.PHONY: bench-imports import-conformance bench-paging

bench-imports: $(VENV) ## Import real OpenAPI documents, and drive Gitea and Alertmanager (DATA=folder with openapi/)
	"$(BIN)/python" -m scripts.install_tools redis gitea alertmanager
	"$(BIN)/python" -m benchmarks.imports "$(DATA)/openapi"

bench-paging: $(VENV) ## Count the list operations whose paging an import works out (DATA=folder with openapi/)
	"$(BIN)/python" -m benchmarks.paging "$(DATA)/openapi" $(ARGS)

import-conformance: $(VENV) ## Validate each imported operation's requests, and its schema as a tool (DATA=folder with openapi/)
	"$(BIN)/python" -m scripts.install_tools redis mcp-clients openapi-validator
	"$(BIN)/python" -m benchmarks.conformance "$(DATA)/openapi" $(ARGS)

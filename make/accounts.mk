.PHONY: accounts-example accounts-load accounts-mcp

accounts-example: tools ## Run examples/accounts with a real identity provider and Gitea, in Chromium (PICTURES=folder)
	"$(BIN)/python" -m pytest -m long -q tests/e2e/test_accounts_example.py

accounts-load: tools ## Call as 1,000 users on 6 s rotating tokens, and kill one of two replicas while it renews
	"$(BIN)/python" -m pytest -m long -qs tests/e2e/test_accounts_under_load.py

accounts-mcp: tools ## Import an MCP server that needs OAuth, and call it with shared and personal accounts
	"$(BIN)/python" -m pytest -m long -q tests/e2e/test_mcp_accounts.py

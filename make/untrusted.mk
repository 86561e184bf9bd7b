.PHONY: hostile-issue

hostile-issue: tools ## A hostile issue on a real Gitea, and six ways in which a model that obeys it tries to leak an address
	"$(BIN)/python" -m pytest -q -m long tests/e2e/test_untrusted_gitea.py

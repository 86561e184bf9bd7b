.PHONY: console-pictures

PICTURES ?= .reach/pictures
console-pictures: tools ## Photograph every page of the console into PICTURES; console.png there is the one in docs/
	"$(BIN)/python" -m tests.support.console_pictures $(PICTURES)

.PHONY: console-deployment
console-deployment: tools ## Use the console behind a TLS proxy, on two replicas, and across a rotation of the master key
	"$(BIN)/python" -m pytest -m long -q tests/e2e/test_console_deployment.py

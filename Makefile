# `make help` lists the targets. A feature adds its own in make/<feature>.mk, with a `## summary` after each.

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
VENV := .venv/installed
export PATH := $(BIN):$(PATH)
# Tests start hundreds of processes, and each would compile everything that it imports.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.PHONY: help install tools test lint pytest format stubs docs lock

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-22s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(VENV) ## Create .venv from the lock file

$(VENV): requirements.lock pyproject.toml
	@test -x "$(BIN)/python" || $(PYTHON) -m venv .venv
	@test -x "$(BIN)/uv" || { "$(BIN)/python" -m ensurepip >/dev/null && "$(BIN)/python" -m pip install -q -c requirements.lock uv; }
	"$(BIN)/uv" pip install -q --python .venv -r requirements.lock -e .
	@touch $@

tools: $(VENV) ## Install the real servers that tests run into .tools/ (TOOLSETS="redis gitea" picks some)
	"$(BIN)/python" -m scripts.install_tools $(TOOLSETS)

test: lint pytest ## Run every check and test, installing what they need

lint: tools ## Check style, types, imports, protos, and the generated stubs and tables
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --cache-dir .import_linter_cache
	"$$("$(BIN)/python" -m scripts.toolsets grpc)/buf" lint
	"$(BIN)/python" -m scripts.stubs --check
	"$(BIN)/python" -m scripts.docs --check

# Most tests wait on processes, so there are more workers than a small machine has cores.
WORKERS ?= 6
pytest: tools ## Run the tests (ARGS="tests/e2e -k budget" picks some)
	"$(BIN)/python" -m pytest -n $(WORKERS) --dist loadfile $(ARGS)

format: $(VENV) ## Format the code and fix what ruff can
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

stubs: $(VENV) ## Generate agent_reach/v1/ from proto/
	"$(BIN)/python" -m scripts.install_tools protoc
	"$(BIN)/python" -m scripts.stubs

docs: $(VENV) ## Generate the manual's tables of keys, commands, options and limits from the code
	"$(BIN)/python" -m scripts.docs

lock: $(VENV) ## Renew requirements.lock from pyproject.toml
	"$(BIN)/uv" pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock

include $(wildcard make/*.mk)

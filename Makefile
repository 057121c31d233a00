PYTHON ?= python3
PORT ?= 8000
DEV := .venv-dev
DEMO := .venv-demo
BENCH := .venv-bench

.DEFAULT_GOAL := help
.PHONY: help test test-quick test-install soak lint format demo bench

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-13s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: $(DEMO)/installed ## Run the example shop and a runner until Ctrl-C
	$(DEMO)/bin/python example_project/manage.py demo --port $(PORT)

test: $(DEV)/installed ## Run the suite on SQLite and PostgreSQL (ARGS go to pytest)
	@# Hundreds of processes start. Where Python writes no bytecode, each would compile it all.
	$(DEV)/bin/python -m compileall -q django_workflows tests example_project
	$(DEV)/bin/python -m tests $(ARGS)

test-quick: $(DEV)/installed ## Run all but the slow tests, on SQLite (ARGS go to pytest)
	DATABASE_URL= $(DEV)/bin/python -m pytest -q -m 'not slow' $(ARGS)

test-install: $(DEV)/installed ## Install it into new projects and follow the tutorial
	$(DEV)/bin/python -m pytest -q tests/installing.py

soak: $(DEV)/installed ## Check the guarantees under random faults (ARGS=--help lists the options)
	$(DEV)/bin/python -m tests.soak $(ARGS)

lint: $(DEV)/installed ## Check style, types, import layers and import circles
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/lint-imports
	$(DEV)/bin/python -m tests.import_circles
	$(DEV)/bin/mypy
	$(DEV)/bin/mypy --config-file example_project/mypy.ini

format: $(DEV)/installed ## Format the code and fix what ruff can
	$(DEV)/bin/ruff check --fix-only
	$(DEV)/bin/ruff format

bench: $(BENCH)/installed ## Time it beside DBOS and Absurd (ARGS=--help lists the options)
	$(BENCH)/bin/python -m benchmarks $(ARGS)

$(BENCH)/installed: REQUIREMENTS = --editable '.[postgres]' --group bench
$(DEV)/installed: REQUIREMENTS = --editable '.[postgres,openapi]' --group test --group lint
$(DEMO)/installed: REQUIREMENTS = --editable '.[postgres]' --group example

# One environment for each job. Dependency groups need pip 25.1.
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet 'pip>=25.1'
	$(@D)/bin/python -m pip install --quiet $(REQUIREMENTS)
	@touch $@

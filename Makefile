PYTHON ?= python3
SEED ?= 0
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-slow faults lint format install constraints

demo: $(READY)
	$(BIN)/rungway demo

test: $(READY)
	$(BIN)/pytest

test-slow: $(READY)
	$(BIN)/pytest -m slow

faults: $(READY)
	$(BIN)/python -m tests.faults.matrix --seed $(SEED)
	MONEY_EXAMPLES=300 $(BIN)/pytest -q tests/leasing/test_state_machine.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rungway needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv; this takes a few minutes the first time."
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Pins what .venv holds. A local tag such as +cpu is dropped, so that each platform takes its own build.
constraints:
	$(BIN)/python -m pip list --format freeze --exclude rungway --exclude pip --exclude setuptools | sed 's/+.*//' > constraints.txt

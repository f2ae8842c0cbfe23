PYTHON ?= python3
SEED ?= 0
JOBS ?= 2
BENCH ?=
BIN := .venv/bin
# The tests start hundreds of processes, and each would otherwise compile our source again.
unexport PYTHONDONTWRITEBYTECODE
READY := .venv/.ready

.PHONY: demo test test-slow test-long faults simulate bench gpu-check lint format install constraints

demo: $(READY)
	$(BIN)/rungway demo

test: $(READY)
	$(BIN)/pytest -n $(JOBS) --dist worksteal

test-slow: $(READY)
	$(BIN)/pytest -n $(JOBS) -m 'slow and not long' --durations 20

test-long: $(READY)
	$(BIN)/pytest -n $(JOBS) -m long

faults: $(READY)
	$(BIN)/python -m tests.faults.matrix --seed $(SEED) --jobs $(JOBS)

simulate: $(READY)
	$(BIN)/python -m tests.simulation.run --seed $(SEED) --jobs $(JOBS)

bench: $(READY)
	$(BIN)/python -m benchmarks.speed $(BENCH)

# In an environment of its own, which takes the machine's torch if there is one.
gpu-check:
	$(PYTHON) -m venv --system-site-packages .venv-gpu
	grep -v '^torch==' constraints.txt > .venv-gpu/constraints.txt
	.venv-gpu/bin/python -m pip install --quiet --constraint .venv-gpu/constraints.txt --requirement tests/gpu/requirements.txt
	.venv-gpu/bin/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "torch sees no CUDA GPU")'
	.venv-gpu/bin/python -m pytest -s --noconftest -o addopts=-ra tests/gpu
	.venv-gpu/bin/python -m benchmarks.speed --model answerdotai/ModernBERT-base --max-length 2048 --rows 1280 \
		--only training --only short_texts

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

PYTHON ?= python3
SEED ?= 0
JOBS ?= 2
# One more than two cores, since many tests wait for deadlines and schedules.
TEST_JOBS ?= 3
BENCH ?=
# For `make truth`: a folder with clinc150/data_full.json and goemotions/train.tsv.
DATA ?= $(wildcard ../shared/data)
WHEELS ?= wheels
GPU_PYTHON ?= 3.12
GPU_PACKAGES ?= peft accelerate psutil pyarrow scipy scikit-learn joblib threadpoolctl narwhals cloudpickle
BIN := .venv/bin
# The tests start hundreds of processes, and each would otherwise compile our source again.
unexport PYTHONDONTWRITEBYTECODE
READY := .venv/.ready

.PHONY: demo test test-slow test-long faults simulate truth bench gpu-check gpu-wheels lint format generate install constraints

demo: $(READY)
	$(BIN)/rungway demo

test: $(READY)
	$(BIN)/pytest -n $(TEST_JOBS) --dist loadgroup --durations 20

test-slow: $(READY)
	$(BIN)/pytest -n $(TEST_JOBS) --dist loadgroup -m 'slow and not long' --durations 20

test-long: $(READY)
	$(BIN)/pytest -n $(JOBS) --dist loadgroup -m long

faults: $(READY)
	$(BIN)/python -m tests.faults.matrix --seed $(SEED) --jobs $(JOBS)

simulate: $(READY)
	$(BIN)/python -m tests.simulation.run --seed $(SEED) --jobs $(JOBS)

truth: $(READY)
	$(BIN)/python -m tests.truth.run --seed $(SEED) --jobs $(JOBS) $(if $(DATA),--data $(DATA))

bench: $(READY)
	$(BIN)/python -m benchmarks.operations
	$(BIN)/python -m benchmarks.speed $(BENCH)

# With the machine's own torch and transformers, and no network. What else it lacks comes from the folder WHEELS.
gpu-check: export PYTHONPATH := $(CURDIR)/.gpu-packages$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-check: export HF_HUB_OFFLINE ?= 1
gpu-check: export HF_HUB_DISABLE_TELEMETRY := 1
gpu-check: export HF_HUB_DISABLE_PROGRESS_BARS := 1
gpu-check: export TRANSFORMERS_VERBOSITY ?= error
gpu-check:
	for name in $(GPU_PACKAGES); do $(PYTHON) -c "import importlib.metadata as m; m.version('$$name')" 2> /dev/null || \
		$(PYTHON) -m pip install --quiet --no-index --no-deps --find-links $(WHEELS) --target .gpu-packages $$name || exit; done
	[ "$$RUNGWAY_CHECK_DEVICE" = cpu ] || \
		$(PYTHON) -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no CUDA GPU")'
	$(PYTHON) -m pytest -s --noconftest -p no:cacheprovider -o addopts=-ra --tb=short --durations 5 tests/gpu; \
		tests=$$?; $(PYTHON) -m benchmarks.gpu && exit $$tests

# On a machine with a network, for a GPU machine with Linux on x86-64.
gpu-wheels:
	$(PYTHON) -m pip download --quiet --no-deps --only-binary :all: --python-version $(GPU_PYTHON) --dest $(WHEELS) \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 --constraint constraints.txt $(GPU_PACKAGES)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Run it after you change a command, an option or docs/json_keys.yaml.
generate: $(READY)
	$(BIN)/python deployments/generate.py
	$(BIN)/python docs/generate.py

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

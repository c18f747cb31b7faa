PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile -c constraints.txt
SPREAD := -n 2 --dist worksteal
EXTRAS := gym,envpool,onnx,video,parquet,atari,box2d,mujoco,games,mpe,pistonball,offline,ray,lm,mlflow,tune,wandb
ALL_EXTRAS := dev,$(EXTRAS),trials
FLOORS ?= .venv/floors

# Most installed modules are never imported, so each is compiled at its first import. Python must keep that bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all test-floors test-gpu test-windows lint format bench

run: .venv/.core
	$(BIN)/python -m ding_lite.entry -c dizoo/trading/config.py

test: .venv/.dev
	$(BIN)/python -m pytest -q $(SPREAD) -m "not slow"

# `make test-all ONLY=slow` leaves out what `make test` runs.
test-all: .venv/.all
	$(BIN)/python -m pytest -q $(SPREAD) $(if $(ONLY),-m $(ONLY))

# A few tests for each extra, with the oldest versions that setup.cfg allows. torch stays at its pin, since a newer
# torch asks more of onnxscript.
test-floors:
	$(PYTHON) -m venv --clear $(FLOORS)
	$(FLOORS)/bin/python -m pip install --quiet -c constraints.txt torch pytest uv
	$(FLOORS)/bin/uv pip install --quiet --system-certs --python $(FLOORS)/bin/python --resolution lowest-direct \
		--editable ".[$(EXTRAS)]"
	$(FLOORS)/bin/python -m pip install --quiet tensorboard simpy
	$(FLOORS)/bin/python -m pytest -q @tests/floors.txt

# It installs nothing: give it a Python whose torch has CUDA, as in `make test-gpu PYTHON=.venv/bin/python`.
test-gpu:
	$(PYTHON) -m pytest -q -n logical --maxprocesses 8 --dist worksteal --gpu tests/devices
	$(PYTHON) -m benchmarks.devices

# On Windows Python under Wine. `.ci/wine` says what that needs.
test-windows:
	.ci/wine -m pytest -q $(SPREAD) @tests/windows.txt

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

bench: .venv/.all
	$(BIN)/python -m benchmarks.peers
	$(BIN)/python -m benchmarks.env_speed
	$(BIN)/python -m benchmarks.env_turns
	$(BIN)/python -m benchmarks.train_speed
	$(BIN)/python -m benchmarks.floor
	$(BIN)/python -m benchmarks.update_time
	$(BIN)/python -m benchmarks.readme_example
	$(BIN)/python -m benchmarks.parallel costly_env

.venv/.core: setup.cfg constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) torch
	$(INSTALL) -e .
	touch $@

.venv/.dev: .venv/.core
	$(INSTALL) -e ".[dev]"
	touch $@

# uv fetches and unpacks these many packages side by side.
.venv/.all: .venv/.dev
	$(INSTALL) uv
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python -c constraints.txt --editable ".[$(ALL_EXTRAS)]"
	touch $@

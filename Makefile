PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet -c constraints.txt
SPREAD := -n 2 --dist worksteal
# Tests start hundreds of Pythons, and where those may not write bytecode, each would compile the project again.
PRECOMPILE := $(BIN)/python -m compileall -q ding_lite dizoo
EXTRAS := gym,envpool,onnx,video,parquet,atari,box2d,mujoco,games,mpe,pistonball,offline,ray,lm,mlflow,tune,wandb
ALL_EXTRAS := dev,$(EXTRAS),trials
FLOORS ?= .venv/floors

.PHONY: run test test-all test-floors test-gpu test-windows lint format bench

run: .venv/.core
	$(BIN)/python -m ding_lite.entry -c dizoo/trading/config.py

test: .venv/.dev
	$(PRECOMPILE)
	$(BIN)/python -m pytest -q $(SPREAD) -m "not slow"

# `make test-all ONLY=slow` leaves out what `make test` runs.
test-all: .venv/.all
	$(PRECOMPILE)
	$(BIN)/python -m pytest -q $(SPREAD) $(if $(ONLY),-m $(ONLY))

# A few tests for each extra, with the oldest versions that setup.cfg allows. torch stays at its pin, since a newer
# torch asks more of onnxscript.
test-floors:
	$(PYTHON) -m venv --clear $(FLOORS)
	$(FLOORS)/bin/python -m pip install --quiet -c constraints.txt torch pytest uv
	$(FLOORS)/bin/uv pip install --quiet --system-certs --python $(FLOORS)/bin/python --resolution lowest-direct \
		--editable ".[$(EXTRAS)]"
	$(FLOORS)/bin/python -m pip install --quiet tensorboard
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
	$(BIN)/python -m benchmarks.update_time

.venv/.core: setup.cfg constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) torch
	$(INSTALL) -e .
	touch $@

.venv/.dev: .venv/.core
	$(INSTALL) -e ".[dev]"
	touch $@

.venv/.all: .venv/.dev
	$(INSTALL) -e ".[$(ALL_EXTRAS)]"
	touch $@

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet -c constraints.txt
SPREAD := -n 2 --dist worksteal
# Tests start hundreds of Pythons, and where those may not write bytecode, each would compile the project again.
PRECOMPILE := $(BIN)/python -m compileall -q ding_lite dizoo
ALL_EXTRAS := dev,envpool,onnx,video,parquet,atari,box2d,mujoco,games,mpe,pistonball,offline,ray,lm,mlflow,tune,wandb,trials

.PHONY: run test test-all test-gpu test-windows lint format bench

run: .venv/.core
	$(BIN)/python -m ding_lite.entry -c dizoo/trading/config.py

test: .venv/.dev
	$(PRECOMPILE)
	$(BIN)/python -m pytest -q $(SPREAD) -m "not slow"

# `make test-all ONLY=slow` leaves out what `make test` runs.
test-all: .venv/.all
	$(PRECOMPILE)
	$(BIN)/python -m pytest -q $(SPREAD) $(if $(ONLY),-m $(ONLY))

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

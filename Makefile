# Each target sets up what it needs in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
PYTEST_ARGS ?=

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --quiet --no-compile
# With a GPU the examples need NVRTC, and PyTorch to hold their arrays. Without one, NumPy is enough.
DEMO_NEEDS := $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),gpu,cpu)
EXAMPLES := $(shell grep -l __main__ examples/*.py)

.PHONY: demo test lint docs bench

demo: $(VENV)/.installed-$(DEMO_NEEDS)
	@set -e; for example in $(EXAMPLES); do echo "$$example"; $(BIN)/python "$$example"; done

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-torch
	$(BIN)/python docs/generate_reference.py
	$(BIN)/python docs/generate_operators.py

bench: $(VENV)/.installed-$(if $(filter gpu,$(DEMO_NEEDS)),gpu,torch)
	$(BIN)/tilewright bench

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-cpu: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-torch: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable '.[torch]'
	@touch $@

$(VENV)/.installed-gpu: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable '.[cuda,torch]'
	@touch $@

$(VENV)/.installed-dev: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(INSTALL) --editable '.[cuda]' --requirement requirements-dev.txt
	@touch $@

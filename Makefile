PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Compiling every installed module takes minutes, so Python compiles and caches those that are used.
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE

.PHONY: study ui test lint

# Further arguments: make study ARGS="run uci datasets=boston"
study: $(VENV)/.installed
	$(BIN)/python run_study.py $(ARGS)

ui: $(VENV)/.installed
	$(BIN)/python run_study.py ui $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable '.[dev,cluster,pretrained,rl]'
	touch $@ $(VENV)/.installed

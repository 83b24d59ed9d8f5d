PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Compiling every installed module takes minutes, so Python compiles and caches those that are used.
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
unexport PYTHONDONTWRITEBYTECODE

.PHONY: study ui test test-all lint figures

# Further arguments: make study ARGS="run uci datasets=boston"
study: $(VENV)/.installed
	$(BIN)/python run_study.py $(ARGS)

ui: $(VENV)/.installed
	$(BIN)/python run_study.py ui $(ARGS)

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow" $(ARGS)

# The quick tests, and then the slow ones.
test-all: test
	$(PYTEST) -m slow $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The docs' pictures that come from the default study, or from the records in docs/results/.
QUICK ?= runs/quick
figures: $(VENV)/.installed
	$(BIN)/python -m benchmarks.doc_figures $(QUICK)

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable '.[dev,cluster,pretrained,rl]'
	touch $@ $(VENV)/.installed

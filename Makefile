PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Compiling every installed module takes minutes, so Python compiles and caches those that are used.
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
unexport PYTHONDONTWRITEBYTECODE

.PHONY: study ui test test-all coverage lint docs figures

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

# The quick tests, which must cover the share of lines that pyproject.toml sets.
coverage: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow" --cov=study --cov=datamodules $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Any warning fails it, such as for a broken link or anchor. It starts afresh to see them all.
SITE ?= build/site
docs: $(VENV)/.installed-dev
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env --quiet --conf-dir docs/site . $(SITE)
	@echo "The site is $(SITE)/index.html"

# The docs' pictures that come from the default study, from the records in docs/results/, or from
# a short run of their own.
QUICK ?= runs/quick
figures: $(VENV)/.installed
	$(BIN)/python -m benchmarks.doc_figures $(QUICK)
	$(BIN)/python -m benchmarks.rules_figure
	$(BIN)/python -m benchmarks.entropy_figure

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable '.[dev,cluster,docs,pretrained,rl]'
	touch $@ $(VENV)/.installed

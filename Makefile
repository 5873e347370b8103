PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TESTS := LC_ALL=C.UTF-8 $(BIN)/python -m pytest -n auto --maxprocesses=4 --dist worksteal \
	--ignore=tests/frameworks --ignore=tests/release

# The tests start Python hundreds of times, and each start would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint image frameworks frameworks-table bench release-check

demo: $(VENV)/.has-all
	$(BIN)/python -m scenarios.demo

test: $(VENV)/.has-dev
	$(TESTS) -m 'not slow'

test-slow: $(VENV)/.has-dev
	$(TESTS) -m slow

release-check: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n 2 --dist loadgroup tests/release

frameworks: $(VENV)/.has-frameworks
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/frameworks

frameworks-table: $(VENV)/.has-frameworks
	$(BIN)/python -m examples.frameworks.table

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache

image: $(VENV)/.has-all
	$(BIN)/pytest-chaos image

$(VENV)/.has-everything: pyproject.toml | $(VENV)/.made
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev,frameworks]'
	touch $@ $(VENV)/.has-all $(VENV)/.has-dev $(VENV)/.has-frameworks

$(VENV)/.has-%: pyproject.toml | $(VENV)/.made
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@

$(VENV)/.made:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	touch $@

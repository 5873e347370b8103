PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TESTS := LC_ALL=C.UTF-8 $(BIN)/python -m pytest -n auto --maxprocesses=4 --dist worksteal \
	--ignore=tests/frameworks --ignore=tests/release --ignore=tests/published --ignore=tests/podman \
	--ignore=tests/programs --ignore=tests/agentdojo

# uv installs in a tenth of pip's time. It does not read pip's settings, so it is told pip's index.
INDEX = $${PIP_INDEX_URL:-$$($(BIN)/python -m pip config get global.index-url 2>/dev/null)}
INSTALL = index=$(INDEX); \
	$(BIN)/uv pip install --quiet --python $(VENV) $${index:+--default-index "$$index"} --editable

# Finds the names that Windows lacks in code that runs on the host. Leaving out the libraries makes
# it quick, and makes its other errors meaningless.
AS_WINDOWS := --config-file= --platform=win32 --cache-dir=.mypy_cache/win32 --no-site-packages \
	--ignore-missing-imports --follow-imports=silent --check-untyped-defs \
	--exclude='chaos/sandbox/inside/(?!request_body)'

# The tests start Python hundreds of times, and each start would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow published lint image frameworks frameworks-table bench release-check podman \
	programs programs-table fuzz-sweep fuzz-table agentdojo model-demo model-server

demo: $(VENV)/.has-all
	$(BIN)/python -m scenarios.demo

model-demo: $(VENV)/.has-all
	$(BIN)/python -m examples.local_model

model-server: $(VENV)/.has-converter
	$(BIN)/python -m examples.local_model.serve

test: $(VENV)/.has-dev
	$(TESTS) -m 'not slow'

test-slow: $(VENV)/.has-dev
	$(TESTS) -m slow

release-check: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n 2 --dist loadgroup tests/release

podman: $(VENV)/.has-dev
	CHAOS_NO_SKIPS=1 $(BIN)/python -m pytest tests/podman

published: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/published

agentdojo: $(VENV)/.has-dev $(VENV)/.has-agentdojo
	$(BIN)/python -m pytest -rP tests/agentdojo

fuzz-sweep: $(VENV)/.has-dev
	$(BIN)/python -m pytest tests/published/test_planted_servers.py

fuzz-table: $(VENV)/.has-dev
	$(BIN)/python -m tests.published.fuzz_servers

frameworks: $(VENV)/.has-frameworks
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/frameworks

frameworks-table: $(VENV)/.has-frameworks
	$(BIN)/python -m examples.frameworks.table

programs: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/programs

programs-table: $(VENV)/.has-dev
	$(BIN)/python -m tests.programs.table

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	found=$$($(BIN)/mypy $(AS_WINDOWS) chaos faults pytest_chaos.py _pytest_chaos_main.py); \
		[ $$? -le 1 ] && ! echo "$$found" | grep 'error: Module.* has no attribute'
	$(BIN)/lint-imports --no-cache

image: $(VENV)/.has-all
	$(BIN)/pytest-chaos image

$(VENV)/.has-everything: pyproject.toml | $(VENV)/.made
	$(INSTALL) '.[dev,frameworks]'
	touch $@ $(VENV)/.has-all $(VENV)/.has-dev $(VENV)/.has-frameworks

$(VENV)/.has-converter: pyproject.toml | $(VENV)/.made
	$(INSTALL) . 'gguf>=0.19' huggingface-hub
	touch $@

$(VENV)/.has-%: pyproject.toml | $(VENV)/.made
	$(INSTALL) '.[$*]'
	touch $@

$(VENV)/.made:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	touch $@

# Each target installs its own dependencies into .venv.

# The first interpreter that runs and is recent enough, starting with the one in .python-version.
PYTHON ?= $(shell for name in python$$(cat .python-version) python3.15 python3; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2> /dev/null && echo $$name && break; done)
BIN := .venv/bin

# In seconds. The Hugging Face client overflows on a very large value inherited from the environment.
export HF_HUB_ETAG_TIMEOUT := 120
# Without cached bytecode, every subprocess of a test compiles the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test test-server lint

demo: .venv/local.stamp
	$(BIN)/prefer demo

install: .venv/dev.stamp

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

test-server: install
	$(BIN)/python scripts/check_server.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

$(BIN)/python:
	$(or $(PYTHON),$(error Python 3.14 or later was not found. Install it, or set PYTHON to its path)) -m venv .venv

.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --compile --editable ".[$*]"
	$(BIN)/python -m compileall -q src
	touch $@

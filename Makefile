PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
unexport PYTHONDONTWRITEBYTECODE  # Each of the tests' processes would compile everything again.

.PHONY: demo test test-all lint docs simulate bench

demo: .venv/installed  ## Watch the main job run, and three things go wrong.
	$(BIN)/handfast demo

# The tests wait much of the time, so they have more workers than cores.
test: .venv/tools  ## The everyday suite.
	$(BIN)/pytest -n 6 --dist worksteal -m "not slow"

test-all: .venv/tools  ## Also the long tests, and those against outside software.
	$(BIN)/pytest -n 4 --dist worksteal

simulate: .venv/tools  ## The simulator, at length.
	$(BIN)/python -m tests.simulation 100000

bench: .venv/tools  ## Against Temporal and DBOS. For other parts: make bench PARTS=all
	$(BIN)/python -m tests.bench.compare $(PARTS)

docs: .venv/tools  ## The manual, into build/manual/. Any warning fails it.
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/tools: .venv/installed tests/install-programs
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	tests/install-programs
	touch $@

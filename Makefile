PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test physics format benchmark

demo: $(INSTALLED)
	$(BIN)/nelsa run ising --out runs/demo.h5 --overwrite

test: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2

physics: $(INSTALLED)
	$(BIN)/pytest -q -n 2 -m physics

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/targets.py

format: $(INSTALLED)
	$(BIN)/ruff check --fix --exit-zero
	$(BIN)/ruff format

$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable ".[dev]"
	touch $@

VERSION := $(shell cat .python-version)
PYTHON ?= $(shell for name in python$(VERSION) python3 python; do \
	$$name -V 2>/dev/null | grep -qF ' $(VERSION).' && echo $$name && break; done)
BIN := .venv/bin
INSTALLED := .venv/installed
# Compiling every installed module takes minutes. Python compiles and keeps the few that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test thorough physics manual calibration studies benchmark benchmark-gpu format

demo: $(INSTALLED)
	$(BIN)/nelsa run ising --out runs/demo.h5 --overwrite

test: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2 --dist worksteal

thorough: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist worksteal -m "thorough and not physics and not manual"

physics: $(INSTALLED)
	$(BIN)/pytest -q -n 2 -m physics

manual: $(INSTALLED)
	$(BIN)/pytest -q -n 2 -m manual

calibration: $(INSTALLED)
	$(BIN)/python benchmarks/hard_cases.py
	$(BIN)/python benchmarks/import_calibration.py
	$(BIN)/python benchmarks/calibration.py
	$(BIN)/python benchmarks/mass_fits.py

studies: $(INSTALLED)
	$(BIN)/python benchmarks/spin_studies.py
	$(BIN)/python benchmarks/weight_studies.py
	$(BIN)/python benchmarks/antiperiodic.py
	$(BIN)/python benchmarks/scaling.py

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/survey.py
	$(BIN)/python benchmarks/chains.py
	$(BIN)/python benchmarks/clusters.py
	$(BIN)/python benchmarks/rates.py
	$(BIN)/python benchmarks/training_times.py
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/flow_peers.py
	$(BIN)/python benchmarks/targets.py
	$(BIN)/python benchmarks/methods.py
	$(BIN)/python benchmarks/disorder.py
	$(BIN)/python benchmarks/gauge.py
	$(BIN)/python benchmarks/planar_gauge.py
	$(BIN)/python benchmarks/gauge_flows.py

benchmark-gpu: $(INSTALLED)
	$(BIN)/python benchmarks/gpu.py
	$(BIN)/python benchmarks/flow_peers.py step

format: $(INSTALLED)
	$(BIN)/ruff check --fix --exit-zero
	$(BIN)/ruff format
	$(BIN)/nelsa plugins --markdown > docs/components.md

$(INSTALLED): pyproject.toml .python-version
	$(if $(PYTHON),,$(error nelsa needs Python $(VERSION): install it, or name it as in make PYTHON=/path/to/python))
	$(BIN)/pip -V 2>/dev/null | grep -qF '(python $(VERSION))' || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --no-compile --upgrade --editable ".[dev]"
	touch $@

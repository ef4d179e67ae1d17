PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: lab test test-full test-slow lint bench

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -r requirements.txt -e .
	touch $@

# With .venv on PATH, JupyterLab's terminals and `!` commands use it too.
lab: $(READY)
	. $(BIN)/activate && jupyter lab --allow-root --LabApp.default_url=/lab/tree/notebooks/00_tour.ipynb $(LAB_FLAGS)

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadgroup -m "not full"

test-slow: $(READY)
	$(BIN)/pip install --quiet -e '.[model]' transformers==5.27.1
	$(BIN)/python tests/npu/standins/toolchain.py
	$(BIN)/pytest -n 2 --dist loadgroup -m full

test-full: test test-slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks.simulator
	$(BIN)/python -m benchmarks.tuning
	$(BIN)/python -m benchmarks

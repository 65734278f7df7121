PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test bench docs

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/gym-transfer demo

test: $(INSTALLED) docs
	$(BIN)/ruff check gym_transfer tests examples benchmarks
	$(BIN)/ruff format --check gym_transfer tests examples benchmarks
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2

bench: $(INSTALLED)
	$(BIN)/python -m pip install --quiet mdpsolver
	$(BIN)/python benchmarks/tabular.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/deep.py
	$(BIN)/python benchmarks/learning.py
	$(BIN)/python benchmarks/world.py
	$(BIN)/python benchmarks/open_worlds.py
	$(BIN)/python benchmarks/many_tasks.py

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict --quiet

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo check quick-tests test lint types pytest headline bench papers docs

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/gym-transfer demo

check: $(INSTALLED)
	$(MAKE) --no-print-directory --jobs 2 types lint quick-tests

quick-tests: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test: $(INSTALLED)
	$(MAKE) --no-print-directory --jobs 2 types lint docs pytest

lint: $(INSTALLED)
	$(BIN)/ruff check gym_transfer tests examples benchmarks
	$(BIN)/ruff format --check gym_transfer tests examples benchmarks
	$(BIN)/lint-imports

types: $(INSTALLED)
	$(BIN)/mypy

pytest: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist worksteal

headline: $(INSTALLED)
	$(BIN)/python benchmarks/headline.py

bench: headline
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[robotics,ogbench]" mdpsolver pytorch-mppi
	$(BIN)/python benchmarks/tabular.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/deep.py
	$(BIN)/python benchmarks/learning.py
	$(BIN)/python benchmarks/world.py
	$(BIN)/python benchmarks/recorded.py
	$(BIN)/python benchmarks/learned.py
	$(BIN)/python benchmarks/hard_worlds.py
	$(BIN)/python benchmarks/ogbench_points.py
	$(BIN)/python benchmarks/ant_mazes.py
	$(BIN)/python benchmarks/no_mazes.py
	$(BIN)/python benchmarks/warm_starts.py
	$(BIN)/python benchmarks/deep_sequence.py
	$(BIN)/python benchmarks/open_worlds.py
	$(BIN)/python benchmarks/many_tasks.py
	$(BIN)/python benchmarks/rules.py
	$(BIN)/python benchmarks/dynamics.py
	$(BIN)/python benchmarks/files.py

papers: $(INSTALLED)
	$(BIN)/gym-transfer reproduce ss2 --out results/ss2
	$(BIN)/gym-transfer reproduce state2emb --tune --out results/tuning
	$(BIN)/gym-transfer reproduce state2emb --part transfer --seeds 20 --out results/transfer
	$(BIN)/gym-transfer reproduce state2emb --part exploration --part recipe --out results/state2emb
	for table in ss2/summary ss2/choice ss2/extras tuning/summary transfer/summary transfer/claims state2emb/summary state2emb/claims; do \
		cp results/$$table.csv benchmarks/summaries/$$(echo $$table | tr / .).csv; \
	done

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict --quiet

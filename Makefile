PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: help demo photos test test-quick lint preprocess reproduce benchmark

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; v = sys.version_info[:2]; sys.exit(None if (3, 11) <= v <= (3, 13) else "error: sgp needs Python 3.11 to 3.13, not %d.%d: name another, as in make PYTHON=python3.12" % v)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(READY) ## Generated scenes, a detector, a baseline and GPI, to a table and a report
	$(BIN)/sgp preprocess data=shapes
	$(BIN)/sgp train experiment=demo_detector run_dir=runs/demo/detector resume=true
	$(BIN)/sgp reproduce experiment=demo detector.source=runs/demo/detector run_dir=runs/demo

photos: $(READY) ## Scene graphs for the photographs in IMAGES=DIR, with no data set
	$(BIN)/sgp photos "images=$$IMAGES" $(ARGS)

test: $(READY) ## Run the tests
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

test-quick: $(READY) ## Run the tests that take next to no time, in under a minute
	$(BIN)/pytest -m quick $(ARGS)

lint: $(READY) ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

preprocess: $(READY) ## Download Visual Genome and write its store (ARGS="..." passes overrides)
	$(BIN)/python scripts/preprocess.py $(ARGS)

reproduce: $(READY) ## Train and score every model, into one table (ARGS="..." passes overrides)
	$(BIN)/python scripts/reproduce.py $(ARGS)

benchmark: $(READY) ## Time every stage and check the fast paths, into benchmark.json (ARGS="--help" lists sizes)
	$(BIN)/python -m benchmarks.pipeline $(ARGS)

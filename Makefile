PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check bench dashboards lock

demo: .venv/.runtime
	@exec $(BIN)/ringproxy demo

test: .venv/.dev
	$(BIN)/pytest -n 6 --dist worksteal $(ARGS)

check: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --package deploy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m bench.throughput $(ARGS)

dashboards: .venv/.dev
	$(BIN)/python -m deploy.grafana.source

# Needs uv. Add ARGS=--upgrade to move every pin to its newest version.
lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock $(ARGS)

.venv/.runtime: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

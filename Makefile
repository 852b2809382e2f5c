PYTHON ?= python3
BIN := .venv/bin

SOURCES := pyproject.toml hatch_build.py $(shell find config proxy ring -type f ! -name '*.pyc')
ON_WHEEL := PYTHONPATH="$(CURDIR)/build/installed"
PYTEST := $(BIN)/pytest --dist worksteal
ON_SOURCE_TOO := interpreted or test_scanning or test_native_framing or test_differential \
	or test_ring or test_transcripts or test_faults or test_keys.py or test_routes or test_routing \
	or test_balance
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock
NAME := throughput

.PHONY: demo wheel test check bench dashboards lock

demo: .venv/.runtime
	@exec $(BIN)/ringproxy demo

wheel: build/installed

# Every test runs on the wheel, and those of the request path's own code run on the source too.
test: .venv/.dev wheel
	$(ON_WHEEL) $(PYTEST) -n 6 -o pythonpath= $(if $(CI),--compiled) $(ARGS)
ifndef ARGS
	$(PYTEST) -n 2 -k '$(ON_SOURCE_TOO)'
endif

check: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --package deploy
	$(BIN)/lint-imports

bench: .venv/.dev wheel
	$(ON_WHEEL) $(BIN)/python -P -m bench.$(NAME) $(ARGS)

dashboards: .venv/.dev
	$(BIN)/python -m deploy.grafana.source

# Needs uv. Add ARGS=--upgrade to move every pin to its newest version.
lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock $(ARGS)

build/installed: $(SOURCES) | $(BIN)/pip
	rm -rf build
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir build .
	$(BIN)/pip install --quiet --no-deps --target $@ build/*.whl

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.runtime
	$(INSTALL) --editable '.[dev]'
	touch $@

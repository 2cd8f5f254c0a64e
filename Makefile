PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint docs pins

demo: .venv/.base
	@$(BIN)/python -m eviction_planner.cli.demo

# Many tests start a Python of their own, which is far quicker with cached bytecode.
test: .venv/.dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q -n 3 --dist loadfile

# The type checker and import-linter cannot follow pyproject.toml's mapping of folders, so they read a built copy.
lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(PIP) --no-deps --no-compile --target build/site .
	cd build/site && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache
	cd build/site && ../../$(BIN)/lint-imports --config ../../pyproject.toml --no-cache

docs: .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m support.references

pins: .venv/.dev
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --upgrade --quiet \
		--no-header --no-annotate --output-file constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/.base

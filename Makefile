PYTHON ?= python3
BIN := .venv/bin

.PHONY: install lab demo test lint

install: .venv/installed

lab: install
	$(BIN)/jupyter lab --allow-root notebooks/00_tour.ipynb

demo: install
	$(BIN)/workbench report notebooks/00_tour.ipynb --execute --output results/tour.html

test: install
	$(BIN)/python -m pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install-check bench

demo: .venv/installed-xarray
	$(BIN)/kde-pipeline run configs/world_cities.yaml --prefect

test: .venv/installed-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install-check: .venv/installed-test
	bash tests/install_check.sh $(BIN)/python

bench: .venv/installed-bench
	$(BIN)/python benchmarks/headline.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/real_data.py
	$(BIN)/python benchmarks/interfaces.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-thorough test-random lint install-check test-s3 bench

demo: .venv/installed-demo
	$(BIN)/kde-pipeline run configs/world_cities.yaml --prefect

test: .venv/installed-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# What `make test` leaves out for time, such as three in four of the pairs of features.
test-thorough: .venv/installed-test
	$(BIN)/pytest --numprocesses 2 --thorough -m thorough

# Many more of the random jobs that `make test` checks against brute force.
test-random: .venv/installed-test
	$(BIN)/pytest --numprocesses 2 tests/jobs/test_random_jobs.py --random-jobs 5000

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install-check: .venv/installed-test
	bash tests/install_check.sh $(BIN)/python

# The storage tests again, against a real S3 server. Needs micromamba.
test-s3: .venv/installed-test .venv/seaweedfs/bin/weed
	KDE_PIPELINE_TEST_WEED=$(abspath .venv/seaweedfs/bin/weed) $(BIN)/pytest tests/storage/test_storage.py -k "not disk"

.venv/seaweedfs/bin/weed: | $(BIN)/pip
	micromamba create --quiet --yes --prefix $(abspath .venv/seaweedfs) --channel conda-forge seaweedfs=4.18

bench: .venv/installed-bench
	$(BIN)/python benchmarks/headline.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/real_data.py
	$(BIN)/python benchmarks/warehouse.py
	$(BIN)/python benchmarks/tables.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/formats.py
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/survey.py
	$(BIN)/python benchmarks/survey.py --pairs 60 --python-only --sizes 1000000
	$(BIN)/python benchmarks/cliffs.py
	$(BIN)/python benchmarks/maps.py
	$(BIN)/python benchmarks/map_bandwidths.py
	$(BIN)/python benchmarks/object_storage.py
	$(BIN)/python benchmarks/interfaces.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

# Each target does its own set-up, in .venv. DATA names the folder of real data, where you have it.
PYTHON ?= python3
BIN := .venv/bin
DATA_OPTION := $(if $(DATA),--data=$(DATA))
# With a worker on every core, the threads of BLAS would only wait for each other.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 $(DATA_OPTION)
TARGETED := mixtures boosting commands cluster accuracy files guard metrics reconstruction \
	real_scans convergence start_up spike_slab spike_slab_images levy

.PHONY: demo test test-all pytest lint bench bench-all reference constraints

demo: .venv/base.installed
	$(BIN)/jaxsct demo --out demo

test: .venv/test.installed
	$(MAKE) --jobs 2 pytest lint

test-all: test
	$(MAKE) .venv/peers.installed
	$(PYTEST) --dist worksteal -m long

pytest: .venv/test.installed
	$(PYTEST) --dist loadfile --no-loadscope-reorder -m 'not long'

lint: .venv/test.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/pyright

bench: .venv/bench.installed
	$(BIN)/python -m benchmarks.breadth

bench-all: bench
	set -e; for name in $(TARGETED); do $(BIN)/python -m benchmarks.$$name $(DATA_OPTION); done

reference: .venv/base.installed
	$(BIN)/python docs/reference.py

constraints: $(BIN)/python
	$(BIN)/pip install --quiet uv
	echo '# Pinned versions for make. Renew with `make constraints`.' > constraints.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra test --extra peers --extra bench \
		--no-header --no-annotate pyproject.toml --output-file .venv/constraints.txt --upgrade
	cat .venv/constraints.txt >> constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

# pip would compile on one core, the libraries' own tests included. A file that does not compile is never imported.
.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.$(if $(filter-out base,$*),[$*])'
	$(BIN)/python -m compileall -qq -j 0 -x '/site-packages/.*/tests/' jaxsct .venv/lib || true
	touch $@

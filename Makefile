PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test docs test-oldest bench

demo: .venv/.product
	$(BIN)/psr-gym run psr_gym/Torus-v0 --seed 0 --out results/demo

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4

# mkdocstrings looks for ruff on the PATH.
docs: .venv/.docs
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/mkdocs build --strict
	@echo "Open site/index.html"

OLDEST_TESTS ?= tests/wrappers tests/data tests/envs

test-oldest: .venv-oldest/.test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 NUMBA_CACHE_DIR=$(CURDIR)/.venv-oldest/numba \
		.venv-oldest/bin/pytest -q $(OLDEST_TESTS)

SPEED := env_speed interfaces data_speed denoising_speed splearn_speed hmmlearn_speed \
	fitted_q_speed training_speed recurrent_ppo_speed compile_time growth scale cluster

bench: .venv/.peers
	set -e; for name in $(SPEED); do \
		printf '\n## %s\n\n' $$name; $(BIN)/python experiments/benchmarks/speed/$$name.py $(ARGS); done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[test]'
	touch $@

.venv/.docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[docs]'
	touch $@

.venv/.peers: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[cluster,peers]'
	touch $@

LOWER_BOUNDS := import sys, tomllib; project = tomllib.load(sys.stdin.buffer)["project"]; \
	print("\n".join(project["dependencies"]).replace(">=", "=="))

.venv-oldest/.test: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -c '$(LOWER_BOUNDS)' < pyproject.toml > .venv-oldest/bounds.txt
	.venv-oldest/bin/pip install -q -r .venv-oldest/bounds.txt -e . hypothesis pytest
	touch $@

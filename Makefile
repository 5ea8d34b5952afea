PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
CUDA_VENV ?= $(VENV)-cuda
PYTEST = $(BIN)/pytest -q --numprocesses=auto --maxprocesses=4 --dist=worksteal

FIGURES = fig4 fig5 fig7 fig8 fig9 fig10 fig11 fig_s1 one_way hedges
STUDIES = autoencoders contact communities long_signals own_language field_measures \
	large_semi_supervised large_obverter contrastive inheritance peers ring_game meta_parameters \
	many_values noise irregular images

.PHONY: demo test test-quick test-slow test-numerics lint stamp check-cuda figures studies notebooks $(FIGURES) $(STUDIES)
# Each script already uses every core.
.NOTPARALLEL:

demo: $(VENV)/installed
	$(BIN)/ilm-jax run --n=8 --bottleneck=75 --auto_size=225 --epochs=30 --out=runs/demo

test: lint test-quick

test-quick: $(VENV)/installed-dev
	$(PYTEST) -m 'not slow'

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow

# What another version of JAX is most likely to change.
test-numerics: $(VENV)/installed-dev
	$(PYTEST) -m 'not slow' tests/numerics tests/compiling tests/iterated/test_learning.py \
		tests/iterated/test_encoding.py tests/store/test_identity.py tests/store/test_formats.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# For a release only: runs of the built-in models resume across stamped versions without a question.
stamp: $(VENV)/installed
	$(BIN)/python -m ilm_jax.release > ilm_jax/release.txt

check-cuda: $(CUDA_VENV)/installed
	TF_CPP_MIN_LOG_LEVEL=1 $(CUDA_VENV)/bin/python -m tools.check_cuda

figures: $(FIGURES)

studies: $(STUDIES)

$(FIGURES) $(STUDIES): $(VENV)/installed
	$(BIN)/python experiments/$@.py

notebooks: $(VENV)/installed-dev
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace notebooks/*.ipynb

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/installed

# It holds another JAX, so it is an environment of its own.
$(CUDA_VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and "Python 3.12 or later is needed: try make check-cuda PYTHON=python3.12")'
	$(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/pip install --quiet --no-compile --editable '.[check-cuda]'
	touch $@

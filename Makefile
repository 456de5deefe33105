PYTHON ?= python3
VENV ?= .venv
FOLDER ?= build/bench
PEERS ?= .venv-peers
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

# Tests and benchmarks start many processes, which should not each compile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench

demo: $(VENV)/installed
	$(BIN)/python examples/make_text_folder.py build/demo/txt-folder
	$(BIN)/dataconv convert build/demo/txt-folder --to shards -o build/demo/txt-folder.shards --overwrite
	$(BIN)/python examples/train.py build/demo/txt-folder.shards

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m "not alone"
	$(BIN)/python -m pytest -q -m alone tests/test_diagnosis.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/installed-dev $(PEERS)/installed
	$(BIN)/python benchmarks/peers.py "$(FOLDER)" --python $(PEERS)/bin/python --dali-python $(PEERS)/dali/bin/python

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@

# FFCV builds against OpenCV and TurboJPEG (Debian: libopencv-dev libturbojpeg0-dev).
# SPDL needs FFmpeg. DALI comes from conda-forge, and is left out without micromamba.
# mosaicml-streaming pins a transformers that datasets can't live with, and works with the newest.
$(PEERS)/installed:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install torch torchvision setuptools wheel
	$(PEERS)/bin/pip install --no-build-isolation ffcv
	$(PEERS)/bin/pip install numba opencv-python-headless tensordict litdata webdataset turboloader spdl polars
	$(PEERS)/bin/pip install mosaicml-streaming
	$(PEERS)/bin/pip install --upgrade datasets transformers
	-micromamba create -y -p "$(abspath $(PEERS))/dali" -c conda-forge nvidia-dali-python
	touch $@

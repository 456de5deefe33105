PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/python examples/make_text_folder.py build/demo/txt-folder
	$(BIN)/dataconv convert build/demo/txt-folder --to shards -o build/demo/txt-folder.shards --overwrite
	$(BIN)/python examples/train.py build/demo/txt-folder.shards

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -q

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@

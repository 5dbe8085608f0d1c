PYTHON ?= python3
BIN := .venv/bin
EDITION ?= laptop
MODEL ?=
OUT ?= _build/$(EDITION)$(if $(MODEL),-$(shell basename "$(MODEL)"))
CHAPTERS ?=
LAB_OPTIONS ?=
PEERS := _build/peers
SCOREBOARD_MODELS := distilbert/distilgpt2 openai-community/gpt2 HuggingFaceTB/SmolLM2-135M HuggingFaceTB/SmolLM2-1.7B
CHAPTER_OPTIONS := $(addprefix --chapter ,$(CHAPTERS))
FIRST_NOTEBOOK := $(if $(CHAPTERS),notebooks/$(firstword $(CHAPTERS)).ipynb)
is_supported = $(shell $(1) -c 'import sys; sys.version_info >= (3, 15) and sys.stdout.write("yes")' 2>/dev/null)
UNSUPPORTED = geoworld needs Python 3.15 or later, but `$(PYTHON) --version` gives "$(shell $(PYTHON) --version 2>&1 | head -n 1)". Install it, and add PYTHON=python3.15 to this command

.PHONY: book install lab html test lint static unit test-slow bench bench-gpu verify reference scoreboard smoke-outputs pins

book: install
	$(BIN)/geoworld build --out "$(OUT)" --edition $(EDITION) $(if $(MODEL),--model "$(MODEL)") $(CHAPTER_OPTIONS)

install: .venv/installed
.venv/installed: pyproject.toml constraints.txt
	$(if $(call is_supported,$(PYTHON)),,$(error $(UNSUPPORTED)))
	$(PYTHON) -m venv $(if $(call is_supported,$(BIN)/python),,--clear) .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@

.venv/lab-installed: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[lab]"
	touch $@

# JUPYTER_PATH makes .venv's python3 kernel take precedence over any other of that name.
lab: .venv/lab-installed
	$(if $(filter-out $(wildcard $(FIRST_NOTEBOOK)),$(FIRST_NOTEBOOK)),$(error $(FIRST_NOTEBOOK) does not exist))
	$(BIN)/python scripts/touch_sources.py
	JUPYTER_PATH="$(CURDIR)/.venv/share/jupyter" $(BIN)/jupyter-lab --ip=127.0.0.1 \
		--ServerApp.root_dir=. --LabApp.default_url=/lab/tree/$(or $(FIRST_NOTEBOOK),notebooks) $(LAB_OPTIONS)

html: install
	$(BIN)/jupyter-book build . --all --quiet --warningiserror --keep-going

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

static: lint
	$(MAKE) html

unit: install
	$(BIN)/pytest --quiet

# nbval starts from an empty cache, and the smoke book then reuses what it computed.
test: install
	$(MAKE) -j2 static unit
	export GEOWORLD_CACHE="$$(mktemp -d)" && trap 'rm -rf "$$GEOWORLD_CACHE"' EXIT && \
	export PYTHONWARNINGS='error::DeprecationWarning:/geoworld|__main__/' && \
	$(BIN)/pytest --quiet --nbval --nbval-current-env tests/smoke && \
	$(BIN)/geoworld build --out _build/test --edition smoke --strict

test-slow: install
	$(BIN)/pytest --quiet -m slow

verify: install
	export GEOWORLD_CACHE="$$(mktemp -d)" && trap 'rm -rf "$$GEOWORLD_CACHE"' EXIT && \
	$(BIN)/geoworld build --out _build/verify --dtype float32 --strict
	$(BIN)/geoworld compare book/results _build/verify

bench: install $(PEERS)
	$(BIN)/python benchmarks/extraction.py --peers $(PEERS)/bin/python
	for name in land edits probing growth quantization chapters; do \
		$(BIN)/python benchmarks/$$name.py || exit; \
	done

bench-gpu: install
	$(BIN)/python benchmarks/gpu.py

# nnsight and TransformerLens have requirements of their own.
$(PEERS): benchmarks/peers.txt
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet --requirement $<
	touch $@

# The targets below are the only ones that regenerate tracked files.
reference: install
	$(BIN)/geoworld build --out _build/reference --dtype float32 --strict $(CHAPTER_OPTIONS)
	cp _build/reference/notebooks/*.ipynb notebooks/
	cp _build/reference/book/results/*.* book/results/
	$(BIN)/python scripts/cover.py

scoreboard: install
	for model in $(SCOREBOARD_MODELS); do \
		name=$$(basename $$model) && mkdir -p book/results/models/$$name && \
		$(BIN)/geoworld build --out _build/scoreboard --model $$model \
			--chapter 02_world_scale --chapter 07_sharper_readouts && \
		cp _build/scoreboard/book/results/*.json book/results/models/$$name/ || exit; \
	done

smoke-outputs: install
	$(BIN)/geoworld build --out _build/test --edition smoke --strict $(CHAPTER_OPTIONS)
	$(BIN)/python scripts/store_smoke.py _build/test/notebooks

# torch pins its own CUDA libraries, which differ between its builds.
# JupyterLab is installed first, so that its pins are kept.
pins: .venv/lab-installed
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' | grep -Ev '^(nvidia-|cuda-|triton=)' > constraints.txt

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench

demo: $(VENV)/.base
	@$(BIN)/fastguide generate --json examples/person.schema.json "Describe Marie Curie as JSON."

test: $(VENV)/.test
	$(BIN)/pytest

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.startup
	$(BIN)/python -m benchmarks.processor_call --chart docs/processor-call.png
	$(BIN)/python -m benchmarks.generate
	$(BIN)/python -m benchmarks.maskbench
	$(BIN)/python -m benchmarks.suite
	$(BIN)/python -m benchmarks.grammars

$(VENV)/.base: pyproject.toml constraints.txt
	@echo "Setting up $(VENV)" >&2
	@$(PYTHON) -m venv $(VENV)
	@$(INSTALL) --editable . >&2
	@touch $@

# Only the tokenizer files of these two packages are read, so their dependencies are left out.
$(VENV)/.test: $(VENV)/.base
	$(INSTALL) --editable '.[test]'
	$(INSTALL) --no-deps llama-models dashscope
	@touch $@

$(VENV)/.bench: $(VENV)/.test
	$(INSTALL) --editable '.[bench]'
	@touch $@

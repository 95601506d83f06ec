SHELL := bash
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

VLLM_VENV ?= .venv-vllm
ENGINE_TESTS := $(VLLM_VENV)/bin/pytest --confcutdir tests/integrations/engines

.PHONY: demo test test-vllm test-floors lint bench bench-vllm gpu

demo: $(VENV)/.base
	@$(BIN)/fastguide generate --json examples/person.schema.json "Describe Marie Curie as JSON."

test: $(VENV)/.test
	$(BIN)/fastguide warmup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# A process can hold only one of vLLM's two runners.
test-vllm: $(VLLM_VENV)/.ready
	$(ENGINE_TESTS) tests/integrations/engines
	$(ENGINE_TESTS) tests/integrations/engines/test_offline.py --interface slot

# vLLM pins the oldest numba, lark and transformers that fastguide supports.
test-floors: $(VLLM_VENV)/.ready
	$(VLLM_VENV)/bin/pytest tests/test_cases.py tests/*/test_{budget,matcher,processor,rules,transformers}.py \
		-k 'not (real_vocabularies or left_padded or smallest or earley or vision)'

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict

# Each runs the commands in docs/benchmarks.md, and rewrites their tables and charts.
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.refresh

bench-vllm: $(VLLM_VENV)/.ready
	$(VLLM_VENV)/bin/python -m benchmarks.refresh vLLM

# It installs nothing, since a machine with a GPU may have no network.
gpu:
	HF_HUB_OFFLINE=1 PYTHONPATH=src$${PYTHONPATH:+:$$PYTHONPATH} \
		$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu

$(VLLM_VENV)/.ready: pyproject.toml tests/integrations/engines/install.py
	$(PYTHON) -m venv $(VLLM_VENV)
	$(VLLM_VENV)/bin/python tests/integrations/engines/install.py
	@touch $@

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

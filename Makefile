SHELL := bash
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

VLLM_VENV ?= .venv-vllm
# That environment has the oldest vLLM that is supported. The newest is put before it.
NEWEST_VLLM := PYTHONPATH=$(abspath $(VLLM_VENV))/newest-vllm
ENGINE_TESTS := $(VLLM_VENV)/bin/pytest --confcutdir tests/integrations/engines

# The folder with an environment for each of the other hosts.
export FASTGUIDE_HOSTS ?= .venv-hosts
HOSTS := llama_cpp mlx_lm sglang
HOST_TESTS := -m pytest --confcutdir tests/integrations tests/integrations/hosts

.PHONY: demo test test-slow test-vllm test-hosts test-floors lint bench bench-vllm bench-hosts gpu wheel

demo: $(VENV)/.base
	@$(BIN)/fastguide generate --json examples/person.schema.json "Describe Marie Curie as JSON."

test: $(VENV)/.test
	$(BIN)/fastguide warmup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist loadfile -m "not slow"

test-slow: $(VENV)/.test
	$(BIN)/pytest -m slow

test-vllm: $(VLLM_VENV)/.ready
	$(NEWEST_VLLM) $(ENGINE_TESTS) tests/integrations/engines
	$(ENGINE_TESTS) tests/integrations/engines/test_{backend,batch_update}.py

test-hosts: $(HOSTS:%=test-host-%) test-host-vllm test-host-vllm_drafts test-host-oldest_vllm \
	test-host-lmdeploy

test-host-llama_cpp test-host-mlx_lm: test-host-%: wheel-in-%
	$(FASTGUIDE_HOSTS)/$*/bin/python $(HOST_TESTS)/test_$*.py

test-host-sglang: wheel-in-sglang
	tests/integrations/hosts/on_loopback $(FASTGUIDE_HOSTS)/sglang/bin/python $(HOST_TESTS)/test_sglang{,_drafts}.py

test-host-vllm test-host-vllm_drafts: test-host-%: $(VLLM_VENV)/.ready
	$(NEWEST_VLLM) $(VLLM_VENV)/bin/python $(HOST_TESTS)/test_$*.py

test-host-oldest_vllm: $(VLLM_VENV)/.ready
	$(VLLM_VENV)/bin/python $(HOST_TESTS)/test_vllm.py

test-host-lmdeploy: $(VLLM_VENV)/.ready
	$(VLLM_VENV)/bin/python $(HOST_TESTS)/test_lmdeploy.py

# vLLM pins the oldest numba, lark and transformers that fastguide supports.
test-floors: $(VLLM_VENV)/.ready
	$(VLLM_VENV)/bin/pytest tests/test_cases.py tests/*/test_{budget,matcher,processor,rules,transformers}.py \
		-m 'not (real_vocabularies or smallest_caches or skipped_on_floors)'

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict

# Each runs the commands in docs/benchmarks.md and docs/measurements.md, and rewrites their tables and charts.
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.refresh

bench-vllm: $(VLLM_VENV)/.ready
	$(NEWEST_VLLM) $(VLLM_VENV)/bin/python -m benchmarks.refresh vLLM

bench-hosts: $(VENV)/.bench $(HOSTS:%=wheel-in-%)
	$(BIN)/python -m benchmarks.refresh 'Other hosts'

# It installs nothing, since a machine with a GPU may have no network.
gpu:
	HF_HUB_OFFLINE=1 PYTHONPATH=src$${PYTHONPATH:+:$$PYTHONPATH} \
		$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu

$(VLLM_VENV)/.ready: pyproject.toml tests/integrations/engines/install.py
	$(PYTHON) -m venv $(VLLM_VENV)
	$(VLLM_VENV)/bin/python tests/integrations/engines/install.py
	@touch $@

wheel:
	rm -rf $(FASTGUIDE_HOSTS)/wheel
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir $(FASTGUIDE_HOSTS)/wheel .

$(HOSTS:%=wheel-in-%): wheel-in-%: $(FASTGUIDE_HOSTS)/%/.ready wheel
	$(FASTGUIDE_HOSTS)/$*/bin/python tests/integrations/hosts/install.py $(FASTGUIDE_HOSTS)/wheel/*.whl

# Compiling llama.cpp takes minutes, so conda-forge's build is used where micromamba is at hand.
ifneq ($(shell command -v micromamba),)
$(FASTGUIDE_HOSTS)/llama_cpp/.ready: tests/integrations/hosts/install.py
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge \
		python=3.11 pip llama-cpp-python 'llama.cpp=*=cpu*'
	$(@D)/bin/python $< llama_cpp
	@touch $@
endif

$(FASTGUIDE_HOSTS)/%/.ready: tests/integrations/hosts/install.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $< $*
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

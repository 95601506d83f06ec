"""A real vLLM engine at full load, with a model so small that the engine's own step dominates.

One engine core in this process serves every mode in turn. Requests are validated before the clock
starts and outputs are read after it stops, since a server does both in another process.

On a CPU the worker runs on stand-ins, so only the scheduler's time is reported.
"""

import argparse
import collections
import functools
import inspect
import itertools
import json
import os
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any, NamedTuple
from unittest import mock

import torch
from pydantic_core import from_json
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from benchmarks import report, vllm_cpu_ops
from benchmarks.random_model import TINY
from benchmarks.rounds import interleaved, interval_cell, ratio_cell
from benchmarks.tasks import FASTGUIDE_MODES, STOCK_MODES
from fastguide.integrations.vllm import guided_args, plugin
from harness import inputs, vllm_server

BACKEND = "fastguide-backend"
SHARED_SCHEMAS = 8
FIELDS = {
    "name": {"type": "string"},
    "year": {"type": "integer"},
    "state": {"enum": ["open", "closed", "pending"]},
    "tags": {"type": "array", "items": {"type": "string"}},
    "paid": {"type": "boolean"},
    "price": {"type": "number"},
}
CLOSERS = ['"', '",', '"],', ","]
_numbers = itertools.count(SHARED_SCHEMAS)
_spent: collections.Counter[str] = collections.Counter()


class Run(NamedTuple):
    tokens_a_second: float
    scheduler: float  # Milliseconds of guidance for each full batch of tokens, as is the next.
    sampler: float


def schema_for(number: int) -> dict[str, Any]:
    """Too long for any request to finish, so that every mode writes equally many tokens."""
    fields = {f"{name}_{part}{number}": each for part in "abc" for name, each in FIELDS.items()}
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields} | closed


def save_tiny_model(folder: str) -> None:
    """Its weights are random, but it favours the tokens that end a value, as a real model would."""
    tokenizer = AutoTokenizer.from_pretrained(inputs.SMOLLM)
    shape = TINY | {"hidden_size": 64}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        LlamaConfig(**shape, vocab_size=len(tokenizer), initializer_range=0.5, eos_token_id=2)
    )
    model.lm_head.weight.data[tokenizer.convert_tokens_to_ids(CLOSERS)] *= 4
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def timed(function: Any, part: str) -> Any:
    @functools.wraps(function)
    def run(*arguments: Any, **named: Any) -> Any:
        began = perf_counter()
        result = function(*arguments, **named)
        _spent[part] += perf_counter() - began
        return result

    return run


class Engine:
    def __init__(self, model: str, concurrency: int) -> None:
        os.environ.update(vllm_server.ENVIRONMENT, VLLM_LOGGING_LEVEL="ERROR")
        os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", STANDALONE_RUNNER="1")
        from vllm import LLM
        from vllm.v1.structured_output import StructuredOutputManager
        from vllm.v1.worker.gpu.structured_outputs import StructuredOutputsWorker

        from fastguide.integrations.vllm import VLLMGuideProcessor
        from fastguide.integrations.vllm.model import ServedModel

        if vllm_server.is_cpu_only():
            vllm_cpu_ops.install()
        for owner, name, part in (
            (StructuredOutputManager, "grammar_bitmask", "scheduler"),
            (StructuredOutputManager, "accept_tokens", "scheduler"),
            (StructuredOutputsWorker, "apply_grammar_bitmask", "sampler"),
            (VLLMGuideProcessor, "apply", "sampler"),
        ):
            setattr(owner, name, timed(getattr(owner, name), part))
        # In a server, the engine would not find the guides that the front process has compiled.
        mock.patch.object(ServedModel, "admit").start()
        self.concurrency = concurrency
        self.engine = LLM(
            model,
            max_num_seqs=concurrency,
            structured_outputs_config={"backend": "xgrammar", "disable_any_whitespace": True},
            **vllm_server.CPU_OPTIONS
            if vllm_server.is_cpu_only()
            else {"logits_processors": [VLLMGuideProcessor]},
        ).llm_engine
        # The plugin replaces this. Both versions are kept, so that the modes can take turns.
        self._hook = StructuredOutputManager, "_create_grammar"
        self._stock = inspect.getattr_static(*self._hook)
        os.environ[plugin.SWITCH] = "1"
        plugin.register()
        self._ours = inspect.getattr_static(*self._hook)

    def run(self, mode: str, count: int, new_every: int) -> Run:
        core, outputs = self.engine.engine_core, collections.defaultdict(list)
        self._choose(mode)
        requests = list(self._requests(mode, count, new_every))
        waiting, running = collections.deque(request for request, _ in requests), 0
        _spent.clear()
        began = perf_counter()
        while waiting or running:
            while waiting and running < self.concurrency:
                core.add_request(waiting.popleft())
                running += 1
            for output in core.get_output().outputs:
                outputs[output.request_id] += output.new_token_ids
                running -= output.finished
        seconds = perf_counter() - began
        for request, schema in requests:
            self._check(outputs[request.request_id], request, schema if mode != "unguided" else {})
        tokens = sum(map(len, outputs.values()))
        scale = 1000 * self.concurrency / tokens
        return Run(tokens / seconds, *(scale * _spent[part] for part in Run._fields[1:]))

    def _choose(self, mode: str) -> None:
        setattr(*self._hook, self._ours if mode == BACKEND else self._stock)
        backend = mode if mode in STOCK_MODES else "xgrammar"
        self.engine.vllm_config.structured_outputs_config.backend = backend

    def _requests(self, mode: str, count: int, new_every: int) -> Iterator[tuple[Any, Any]]:
        from vllm.sampling_params import SamplingParams, StructuredOutputsParams

        for index in range(count):
            is_new, name = index % new_every == new_every - 1, next(_numbers)
            schema = schema_for(name if is_new else index % SHARED_SCHEMAS)
            fields: dict[str, Any] = {"ignore_eos": True} if mode == "unguided" else {}
            if mode == "fastguide-processor":
                fields["extra_args"] = guided_args(json=schema, whitespace="compact")
            elif mode != "unguided":
                fields["structured_outputs"] = StructuredOutputsParams(json=json.dumps(schema))
            params = SamplingParams(max_tokens=32 + index % 17, temperature=0, **fields)
            prompt = {"type": "token", "prompt_token_ids": [*range(1000 + index, 1004 + index)]}
            process = self.engine.input_processor.process_inputs
            yield process(str(name), prompt, params, supported_tasks=("generate",)), schema

    def _check(self, tokens: Sequence[int], request: Any, schema: dict[str, Any]) -> None:
        if len(tokens) != request.params.max_tokens:
            raise RuntimeError(f"a request ended after {len(tokens)} tokens")
        if schema:
            text = self.engine.tokenizer.decode(tokens)
            keys = list(from_json(text, allow_partial=True))
            if keys != schema["required"][: len(keys)]:
                raise RuntimeError(f"a request left its schema: {text!r}")


def print_speeds(results: dict[str, list[Run]]) -> None:
    unguided, rows = [run.tokens_a_second for run in results["unguided"]], []
    for mode, rounds in results.items():
        speeds, *times = zip(*rounds, strict=True)
        shares = [speed / base for speed, base in zip(speeds, unguided, strict=True)]
        cells = map(interval_cell, (shares, *times))
        rows.append([mode, report.figure(statistics.fmean(speeds)), *cells])
    header = ["Mode", "tokens/s", "of unguided", "scheduler, ms a step", "sampler, ms a step"]
    report.print_table(header, rows)


def print_scheduler_times(results: dict[str, list[Run]]) -> None:
    times = {mode: [run.scheduler for run in rounds] for mode, rounds in results.items()}
    rows = (
        [mode, report.figure(statistics.median(own)), ratio_cell(own, times[BACKEND])]
        for mode, own in times.items()
    )
    report.print_table(["Mode", "scheduler, ms a step", "times fastguide's"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="by default a random Llama of one layer")
    parser.add_argument("--stock", nargs="+", choices=STOCK_MODES, default=STOCK_MODES[:2])
    parser.add_argument("--concurrency", type=int, default=256)
    parser.add_argument("--requests", type=int, default=512, help="in each round")
    parser.add_argument("--new-every", type=int, default=16, help="so often, a schema is new")
    parser.add_argument("--rounds", type=int, default=6)
    arguments = parser.parse_args()
    is_cpu_only = vllm_server.is_cpu_only()
    ours = [BACKEND] if is_cpu_only else ["unguided", *FASTGUIDE_MODES]
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.model:
            save_tiny_model(folder)
        engine = Engine(arguments.model or folder, arguments.concurrency)
        runs = {
            mode: functools.partial(engine.run, mode, arguments.requests, arguments.new_every)
            for mode in (*ours, *arguments.stock)
        }
        results = interleaved(runs, arguments.rounds)
    report.print_setting("vllm", "xgrammar", "llguidance")
    (print_scheduler_times if is_cpu_only else print_speeds)(results)


if __name__ == "__main__":
    main()

"""Tokens a second from a `Generator`, against unguided `model.generate` and against rivals.

An unguided run writes as many tokens as the guided one did, spread evenly over its rows. So it
spends the same share of its time on the prompts, and nothing on padding.
"""

import argparse
import contextlib
import functools
import re
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import fastguide
from benchmarks import contenders, extraction, report
from benchmarks.rounds import interleaved, ratio_cell
from fastguide.generation.cpu_products import Products
from fastguide.generation.kv_cache import KVCache
from fastguide.generation.loop import DecodingLoop
from fastguide.generation.slot_passes import SlotPasses
from fastguide.generation.task import Task
from harness import inputs

Kind = type[BaseModel]
KINDS = {kind.__name__: kind for kind in extraction.TEXTS}
BATCH, ONE_BY_ONE, BUDGET = 16, 3, 160
FREE_TEXT = ("Tell a story about a fox.", "Why is the sky blue?", "How do I bake bread?")
FREE_TEXT += ("Describe the sea.", "What is a prime number?")
FREE_TOKENS = 32
ROUNDS = 3


class Run(NamedTuple):
    tokens: int
    seconds: float

    @property
    def speed(self) -> float:
        return self.tokens / self.seconds


def total(runs: Sequence[Run]) -> Run:
    return Run(sum(run.tokens for run in runs), sum(run.seconds for run in runs))


def ratio(run: Run, unguided: Run) -> str:
    return f"{run.speed / unguided.speed:.2f}"


class Bench:
    def __init__(self, name: str, device: str, clock: Callable[[], float] = time.perf_counter):
        dtype = torch.float32 if device == "cpu" else torch.bfloat16
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
        self.clock, self.outputs = clock, []
        self.start_afresh()
        self.generator("Is 7 prime?", bool)  # Loads the kernels.

    def start_afresh(self) -> None:
        """The next call compiles its schema, and has learnt nothing from any output."""
        fastguide.clear_caches()
        self.generator = fastguide.Generator(self.model, self.tokenizer)

    def ours(self, prompts: Sequence[str], output: object, budget: int = BUDGET) -> Run:
        with mock.patch.object(Task, "value", autospec=True, side_effect=Task.value) as value:
            began = self.clock()
            self.generator(prompts, output, max_new_tokens=budget, progress=False)
            seconds = self.clock() - began
        tasks = sorted((call.args[0] for call in value.mock_calls), key=lambda task: task.number)
        self.outputs = [self.up_to_stop(task.transcript.tokens()) for task in tasks]
        return Run(sum(map(len, self.outputs)), seconds)

    def theirs(self, prompts: Sequence[str], **options: Any) -> Run:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        given = self.tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        ).to(self.model.device)
        began = self.clock()
        output = self.model.generate(**given, **{"max_new_tokens": BUDGET} | options).cpu()
        seconds = self.clock() - began
        self.outputs = list(map(self.up_to_stop, output[:, given.input_ids.shape[1] :].tolist()))
        return Run(sum(map(len, self.outputs)), seconds)

    def unguided(self, prompts: Sequence[str], length: float) -> Run:
        return self.theirs(prompts, min_new_tokens=round(length), max_new_tokens=round(length))

    def up_to_stop(self, tokens: list[int]) -> list[int]:
        stop = self.tokenizer.eos_token_id
        return tokens[: tokens.index(stop) + 1] if stop in tokens else tokens


def speed_table(bench: Bench, kinds: Sequence[Kind]) -> str:
    rows, looping = {}, 0
    for kind in kinds:
        prompts = extraction.prompts_for(kind, BATCH)
        bench.start_afresh()
        singles = [bench.ours([prompt], kind) for prompt in prompts[:ONE_BY_ONE]]
        alone = bench.unguided(prompts[:1], total(singles).tokens / ONE_BY_ONE)
        bench.start_afresh()
        batch = bench.ours(prompts, kind)
        looping += sum(len(each) >= BUDGET for each in bench.outputs)
        together = bench.unguided(prompts, batch.tokens / BATCH)
        rows[kind.__name__] = alone, singles[0], total(singles), together, batch
    rows["**all**"] = tuple(map(total, zip(*rows.values(), strict=True)))
    header = ["Schema", "unguided tokens/s, batch 1", "first prompt", f"{ONE_BY_ONE} prompts"]
    header += [f"unguided tokens/s, batch {BATCH}", "first batch"]
    lines = [[name, *_cells(*runs)] for name, runs in rows.items()]
    # A row that loops is drafted very quickly, and would flatter the figures.
    lines.append(["rows that used up their budget", *[""] * 4, str(looping)])
    return report.table(header, lines)


def _cells(alone: Run, first: Run, singles: Run, together: Run, batch: Run) -> list[str]:
    one_by_one = [report.figure(alone.speed), ratio(first, alone), ratio(singles, alone)]
    return [*one_by_one, report.figure(together.speed), ratio(batch, together)]


@contextlib.contextmanager
def _sharing_nothing() -> Iterator[None]:
    with (
        mock.patch.object(KVCache, "longest_start", lambda self, prompt, slot: (0, slot)),
        mock.patch("fastguide.generation.slot_passes._LEAST_SHARED", 1 << 30),
    ):
        yield


@contextlib.contextmanager
def _usual_products() -> Iterator[None]:
    """A model then has a trial of its own, so that its passes are timed afresh."""
    with (
        mock.patch.object(Products, "__call__", staticmethod(torch.nn.functional.linear)),
        mock.patch("fastguide.generation.model_probe._known", {}),
    ):
        yield


WITHOUT = {
    "drafts": lambda: mock.patch.object(SlotPasses, "max_drafts", return_value=0),
    "timed matrix products": _usual_products,
    "repairs": lambda: mock.patch.dict(fastguide.Generator.__call__.__kwdefaults__, repair=False),
    "sharing the prompts' start": _sharing_nothing,
}


def _outlines(bench: Bench, kind: Kind) -> Any:
    import outlines

    model = outlines.from_transformers(bench.model, bench.tokenizer)
    return outlines.Generator(model, kind).logits_processor


def _xgrammar(bench: Bench, kind: Kind) -> Any:
    import xgrammar
    from xgrammar.contrib.hf import LogitsProcessor

    width = bench.model.config.vocab_size
    info = xgrammar.TokenizerInfo.from_huggingface(bench.tokenizer, vocab_size=width)
    return LogitsProcessor(xgrammar.GrammarCompiler(info).compile_json_schema(kind))


def _processor(bench: Bench, kind: Kind) -> Any:
    return fastguide.json_guide(kind, bench.tokenizer).processor(max_new_tokens=BUDGET)


RIVALS = {"outlines": _outlines, "XGrammar": _xgrammar}


def _shares(bench: Bench, kind: Kind, size: int) -> dict[str, str]:
    """A `Generator` has seen one other prompt. Rivals compile and warm up off the clock."""
    earlier, *prompts = extraction.prompts_for(kind, 1 + size)

    def ours(patch: Callable[[], Any]) -> float:
        with patch():
            bench.start_afresh()
            bench.ours(["Hi."] * size, ["yes"])  # It makes room for the keys and values.
            bench.ours([earlier], kind)
            return bench.ours(prompts, kind).speed

    def processed(make: Callable[[Bench, Kind], Any], **options: Any) -> float:
        return bench.theirs(prompts, logits_processor=[make(bench, kind)], **options).speed

    ours(contextlib.nullcontext)
    outputs = bench.outputs
    length = round(sum(map(len, outputs)) / size)
    processed(_processor)
    same = sum(first == second for first, second in zip(outputs, bench.outputs, strict=True))

    runs = {"`Generator`": functools.partial(ours, contextlib.nullcontext)}
    runs |= {f"without {name}": functools.partial(ours, each) for name, each in WITHOUT.items()}
    for name, make in RIVALS.items():
        if contenders.imports(name.lower()):
            runs[name] = functools.partial(processed, make)
    runs["fastguide's logits processor"] = functools.partial(processed, _processor)
    if size == 1:  # transformers drafts for only one row.
        lookup = {"prompt_lookup_num_tokens": 10}
        runs["that, with prompt lookup"] = functools.partial(processed, _processor, **lookup)
        runs["unguided, with prompt lookup"] = lambda: (
            bench.theirs(prompts, max_new_tokens=length, **lookup).speed
        )
    speeds = interleaved(runs | {"": lambda: bench.unguided(prompts, length).speed}, ROUNDS)
    cells = {name: ratio_cell(speeds[name], speeds[""]) for name in runs}
    return cells | {"rows with the same tokens from both of ours": f"{same} of {size}"}


def shares_table(bench: Bench, kind: Kind) -> str:
    alone, together = _shares(bench, kind, 1), _shares(bench, kind, BATCH)
    rows = ([name, cell, together.get(name, "")] for name, cell in alone.items())
    return report.table([f"{kind.__name__}, times unguided", "batch 1", f"batch {BATCH}"], rows)


def _free_text_ratio(bench: Bench) -> str:
    """Each round has a new prompt, so that no output has been seen before."""
    ours, theirs = (iter([[prompt] for prompt in ("Hi.", *FREE_TEXT)]) for _ in range(2))
    bench.start_afresh()
    runs = {
        "ours": lambda: bench.ours(next(ours), re.compile("(?s).*"), FREE_TOKENS).speed,
        "theirs": lambda: bench.theirs(next(theirs), max_new_tokens=FREE_TOKENS).speed,
    }
    speeds = interleaved(runs, len(FREE_TEXT))
    return ratio_cell(speeds["ours"], speeds["theirs"])


def free_text_table(bench: Bench) -> str:
    rows = [["`Generator`", _free_text_ratio(bench)]]
    with _usual_products():
        rows.append(["without timed matrix products", _free_text_ratio(bench)])
    return report.table([f"Free text of {FREE_TOKENS} tokens, batch 1", "times unguided"], rows)


HOST_WORK = {
    "drafting and learning": ("_draft", "_retire"),
    "masks": ("_load_masks",),
    "accepting": ("_accept",),
}


def _host_microseconds(bench: Bench, kinds: Sequence[Kind], size: int) -> dict[str, str]:
    def timed(name: str) -> Any:
        def method(*given: Any) -> Any:
            began = bench.clock()
            result = usual(*given)
            times[name].append(bench.clock() - began)
            return result

        usual = getattr(DecodingLoop, name)
        return mock.patch.object(DecodingLoop, name, method)

    times: dict[str, list[float]] = {name: [] for each in HOST_WORK.values() for name in each}
    bench.start_afresh()
    with contextlib.ExitStack() as stack:
        for name in times:
            stack.enter_context(timed(name))
        for kind in kinds:
            prompts = extraction.prompts_for(kind, max(size, ONE_BY_ONE))
            for start in range(0, len(prompts), size):
                bench.ours(prompts[start : start + size], kind)
    return {
        title: report.figure(1e6 * sum(sum(times[name]) for name in names) / len(times["_draft"]))
        for title, names in HOST_WORK.items()
    }


def host_table(bench: Bench, kinds: Sequence[Kind]) -> str:
    alone, together = (_host_microseconds(bench, kinds, size) for size in (1, BATCH))
    rows = ([title, alone[title], together[title]] for title in HOST_WORK)
    return report.table(["Microseconds a pass", "batch 1", f"batch {BATCH}"], rows)


PARTS = ("speed", "shares", "free", "host")


def tables(bench: Bench, kinds: Sequence[Kind], parts: Sequence[str] = PARTS) -> Iterator[str]:
    if "speed" in parts:
        yield speed_table(bench, kinds)
    if "shares" in parts:
        yield shares_table(bench, kinds[0])
    if "free" in parts:  # Every row of it runs to its limit.
        with warnings.catch_warnings(action="ignore", category=fastguide.RowWarning):
            yield free_text_table(bench)
    if "host" in parts:
        yield host_table(bench, kinds[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=inputs.SMOLLM)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--schemas", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--usual-products", action="store_true", help="as torch would multiply")
    parser.add_argument("--cpu-time", action="store_true", help="one thread, for a busy machine")
    arguments = parser.parse_args()
    if arguments.cpu_time:
        torch.set_num_threads(1)
    report.print_setting("torch", "transformers")
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    kinds = [KINDS[name] for name in arguments.schemas]
    with _usual_products() if arguments.usual_products else contextlib.nullcontext():
        for table in tables(
            Bench(arguments.model, arguments.device, clock), kinds, arguments.parts
        ):
            print(table, flush=True)


if __name__ == "__main__":
    main()

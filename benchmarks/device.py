"""One decoding step on a GPU, or on the CPU where there is none. It needs no network and no data.

A step takes the sampled tokens, which are on the device, and masks the logits. Each row follows one
of 32 schemas. "Overlapped" is what a step adds to a stand-in forward pass, which is queued first so
that the host can work meanwhile. The vocabulary is Llama 3's if `llama-models` is installed, and
else is made from the words in Python's own library. A rival that is not installed is left out.
"""

import argparse
import collections
import contextlib
import importlib.util
import json
import random
import re
import sysconfig
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

from benchmarks import report, sentences
from fastguide import FSMArena, Vocabulary, allocate_bitmask, json_guide, mask_logits
from fastguide.device.token_fsm import TokenFSM
from harness import inputs

SCHEMAS, STEPS, VOCAB_SIZE = 32, 24, 128_256
DTYPES = {"bfloat16": torch.bfloat16, "float32": torch.float32}

Step = Callable[[], object]


def load_vocabulary(size: int) -> tuple[str, Vocabulary]:
    if size == VOCAB_SIZE:
        with contextlib.suppress(ImportError, metadata.PackageNotFoundError):
            return "Llama 3", Vocabulary.from_tokenizer(inputs.llama3_tiktoken())
    counts = collections.Counter[bytes]()
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        counts.update(re.findall(rb" ?[A-Za-z]{2,12}| ?[^\w\s]{2,4}|\d{2,3}", path.read_bytes()))
    words = [word for word, _ in counts.most_common()]
    variants = (
        form for word in words for form in (word.upper(), word.title(), word + b"s", word[::-1])
    )
    tokens = list(dict.fromkeys([*(bytes([n]) for n in range(256)), *words, *variants]))[: size - 1]
    return "made-up", Vocabulary([*tokens, *[None] * (size - len(tokens))], size - 1)


class Workload:
    """Each schema's guide, FSM, and the tokens of one instance."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.schemas, self.paths = vocabulary, [], []
        self.ids = {token: n for n, token in enumerate(vocabulary.tokens) if token}
        rng = random.Random(0)
        while len(self.schemas) < SCHEMAS:
            schema, instance = sentences.record(rng)
            if len(path := list(self.tokenize(json.dumps(instance).encode()))) > STEPS:
                self.schemas.append(schema)
                self.paths.append(path[:STEPS])
        self.guides = [json_guide(each, vocabulary, extra_keys=False) for each in self.schemas]
        self.fsms: list[TokenFSM] = [guide.precompute() for guide in self.guides]

    def tokenize(self, text: bytes) -> Iterator[int]:
        while text:
            piece = next(text[:n] for n in range(16, 0, -1) if text[:n] in self.ids)
            yield self.ids[piece]
            text = text[len(piece) :]


class Batch:
    """Each way has a `start`, which returns the step for a new batch."""

    def __init__(self, work: Workload, rows: int, dtype: torch.dtype, device: str) -> None:
        self.work, self.device = work, device
        self.chosen = [row % SCHEMAS for row in range(rows)]
        self.script = torch.tensor(
            [work.paths[n] for n in self.chosen], device=device
        ).T.contiguous()
        self.tokens = self.script[0].clone()
        self.logits = torch.zeros(rows, len(work.vocabulary), dtype=dtype, device=device)
        shape = allocate_bitmask(rows, len(work.vocabulary)).shape
        self.bitmask = torch.empty(shape, dtype=torch.int32, pin_memory=device != "cpu")
        self.on_host = torch.empty(rows, dtype=torch.int64, pin_memory=device != "cpu")
        self.sampled = torch.cuda.Event() if device != "cpu" else None

    def sample(self, step: int) -> None:
        """What the sampler leaves behind. The copy to the host is queued before the next pass."""
        self.tokens.copy_(self.script[step])
        self.on_host.copy_(self.tokens, non_blocking=True)
        if self.sampled:
            self.sampled.record()

    def read_back(self) -> list[int]:
        if self.sampled:
            self.sampled.synchronize()
        return self.on_host.tolist()

    def floor(self) -> Step:
        return lambda: self.logits.fill_(0)

    def host(self) -> Step:
        matchers = [self.work.guides[n].matcher() for n in self.chosen]

        def step() -> None:
            for matcher, token in zip(matchers, self.read_back(), strict=True):
                matcher.advance(token)
            mask_logits(self.logits, matchers)

        return step

    def host_graph(self) -> Step:
        """The host fills a fixed bitmask, and its upload and the kernel are replayed."""
        from fastguide.device import kernels
        from fastguide.device.kernels import mask_triton

        matchers, bitmask = (
            [self.work.guides[n].matcher() for n in self.chosen],
            self.bitmask.numpy(),
        )
        uploaded, rows = (
            self.bitmask.to(self.device),
            torch.arange(len(matchers), device=self.device).int(),
        )
        assert kernels.kernel_for(self.logits) is mask_triton
        replay = captured(
            lambda: mask_triton.launch(
                self.logits, self.logits, uploaded.copy_(self.bitmask, True), rows
            )
        )

        def step() -> None:
            for row, (matcher, token) in enumerate(zip(matchers, self.read_back(), strict=True)):
                matcher.advance(token)
                matcher.fill_bitmask(bitmask, row)
            replay()

        return step

    def fsm(self, is_graph: bool = False) -> Step:
        fsms = self.work.fsms
        arena = FSMArena(
            fsms[0].vocabulary, self.device, max_bytes=sum(f.nbytes for f in fsms), max_depth=6
        )
        states = arena.start([fsms[n] for n in self.chosen])
        start = states.clone()

        def step() -> None:
            arena.step(self.logits, states, self.tokens)

        replay = captured(step) if is_graph else step
        states.copy_(start)
        return lambda: (replay(), arena)

    def xgrammar(self) -> Step:
        import xgrammar

        if not hasattr(work := self.work, "xgrammars"):
            tokens = [token or b"" for token in work.vocabulary.tokens]
            info = xgrammar.TokenizerInfo(tokens, stop_token_ids=work.vocabulary.eos_token_ids)
            compiler = xgrammar.GrammarCompiler(info)
            work.xgrammars = [compiler.compile_json_schema(json.dumps(s)) for s in work.schemas]
        matchers = [xgrammar.GrammarMatcher(work.xgrammars[n]) for n in self.chosen]
        together = xgrammar.BatchGrammarMatcher(
            torch.get_num_threads() if len(matchers) > 16 else 1
        )

        def step() -> None:
            together.batch_accept_token(matchers, self.read_back())
            together.batch_fill_next_token_bitmask(matchers, self.bitmask)
            xgrammar.apply_token_bitmask_inplace(
                self.logits, self.bitmask.to(self.device, non_blocking=True)
            )

        return step

    def llguidance(self) -> Step:
        """On a GPU it is given XGrammar's kernel, as in vLLM."""
        import llguidance
        import llguidance.torch

        if not hasattr(work := self.work, "llguidances"):
            tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Greedy(work)))
            options = {"whitespace_flexible": True}
            texts = (
                llguidance.LLMatcher.grammar_from_json_schema(s, options) for s in work.schemas
            )
            work.llguidances = [llguidance.LLMatcher(tokenizer, text) for text in texts]
            work.executor = llguidance.LLExecutor(torch.get_num_threads())
        rows = [(work.llguidances[n].deep_copy(), row) for row, n in enumerate(self.chosen)]
        apply = llguidance.torch.apply_token_bitmask_inplace
        if self.device != "cpu" and importlib.util.find_spec("xgrammar"):
            apply = importlib.import_module("xgrammar").apply_token_bitmask_inplace

        def step() -> None:
            for (matcher, _), token in zip(rows, self.read_back(), strict=True):
                matcher.consume_token(token)
            llguidance.torch.fill_next_token_bitmask_par(work.executor, rows, self.bitmask)
            apply(self.logits, self.bitmask.to(self.device, non_blocking=True))

        return step


class _Greedy:
    """A tokenizer for llguidance."""

    bos_token_id = None

    def __init__(self, work: Workload) -> None:
        self.work, self.eos_token_id = work, work.vocabulary.eos_token_ids[0]
        self.tokens = [t or b"\xff<%d>" % n for n, t in enumerate(work.vocabulary.tokens)]

    def __call__(self, text: bytes | str) -> list[int]:
        return list(self.work.tokenize(text.encode() if isinstance(text, str) else text))


def captured(step: Step) -> Step:
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph.replay


def microseconds(batch: Batch, start: Callable[[], Step], forward: Step, rounds: int) -> float:
    """The median over the steps of the last rounds; the first warms every cache."""
    wait, times = torch.cuda.synchronize if batch.device != "cpu" else lambda: None, []
    for _ in range(rounds + 1):
        step = start()
        for number in range(STEPS):
            batch.sample(number)
            wait()
            began = perf_counter()
            forward()
            step()
            wait()
            times.append(perf_counter() - began)
    return 1e6 * float(np.median(times[STEPS:]))


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    batches = [1, 16, 256] if device == "cpu" else [1, 4, 16, 64, 256, 1024]
    parser.add_argument("--batches", nargs="+", type=int, default=batches)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--vocab-size", type=int, default=VOCAB_SIZE)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--threads", type=int, help="by default torch's")
    parser.add_argument("--rivals", nargs="*", default=["xgrammar", "llguidance"])
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads or torch.get_num_threads())
    rivals = list(filter(importlib.util.find_spec, arguments.rivals))
    name, vocabulary = load_vocabulary(arguments.vocab_size)
    card = (
        torch.cuda.get_device_name()
        if device == "cuda"
        else f"{torch.get_num_threads()} CPU threads"
    )
    print(f"{card}; torch {torch.__version__}; a {name} vocabulary of {len(vocabulary):,} tokens\n")
    work, rows = Workload(vocabulary), []
    weights = torch.zeros(
        (8192, 8192) if device == "cuda" else (1, 1), dtype=torch.bfloat16, device=device
    )
    forwards: dict[str, Step] = {"alone": lambda: None}
    if device == "cuda":
        forwards["overlapped"] = lambda: [weights @ weights for _ in range(3)]
    for dtype in arguments.dtypes:
        for size in arguments.batches:
            batch = Batch(work, size, DTYPES[dtype], device)
            ways = {
                "one write pass": batch.floor,
                "fastguide, host": batch.host,
                "fastguide, FSM": batch.fsm,
            }
            if device == "cuda":
                ways["host, graph"] = batch.host_graph
                ways["FSM, graph"] = lambda batch=batch: batch.fsm(is_graph=True)
            ways |= {rival: getattr(batch, rival) for rival in rivals}
            for label, forward in forwards.items():
                idle = microseconds(batch, lambda: lambda: None, forward, arguments.rounds)
                times = [
                    microseconds(batch, w, forward, arguments.rounds) - idle for w in ways.values()
                ]
                cells = (f"{report.figure(each)} ({each / times[0]:.3g}x)" for each in times)
                rows.append([f"{dtype}, batch {size}, {label}", *cells])
    report.print_table(["Microseconds a step", *ways], rows)


if __name__ == "__main__":
    main()

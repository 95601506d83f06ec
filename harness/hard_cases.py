"""Grammars and outputs that are hard on an engine, each in a process with a memory cap."""

import multiprocessing
import random
import resource
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from fastguide import Grammar, Guide, LimitError, Vocabulary, allocate_bitmask, regex_guide
from harness import inputs

CAP = 1 << 30  # Beyond what the process has when it starts.


class Case(NamedTuple):
    make: Callable[[], Any]
    kind: str
    text: str  # It is valid, or the start of a valid text.
    max_tokens: int | None = None


def nested(depth: int) -> Any:
    schema: Any = {"type": "integer"}
    for _ in range(depth):
        schema = {"type": "array", "items": schema}
    return schema


def overlapping(count: int) -> Any:
    def branch(key: str) -> Any:
        return {"properties": {key: {"type": "integer"}}, "required": [key]}

    pairs = [{"oneOf": [branch(f"a{n}"), branch(f"b{n}")]} for n in range(count)]
    return {"type": "object", "allOf": pairs}


def optional_properties(count: int) -> Any:
    return {"type": "object", "properties": {f"key{n}": {"type": "string"} for n in range(count)}}


def doubling_terminals(count: int) -> str:
    doubled = (f"T{n + 1}: T{n} T{n}" for n in range(count))
    return "\n".join([f"start: T{count}", "T0: /[ab]/", *doubled])


def doubling_schema(depth: int) -> Any:
    schema: Any = {"type": "integer"}
    for _ in range(depth):
        schema = {"anyOf": [schema, schema]}
    return schema


def tangle(rng: random.Random, depth: int) -> Any:
    """A value whose way down is hardly ever the same."""
    value: Any = rng.choice([1, "a", None])
    for _ in range(depth):
        value = rng.choice([[value], {"k": value}, [0, value], {"k": value, "n": 2}])
    return value


CASES = {
    "a schema nested 10,000 deep": Case(lambda: nested(10_000), "json", "[[["),
    "a schema nested 390 deep": Case(lambda: nested(390), "json", "[" * 390 + "1" + "]" * 390),
    "10,000 optional properties": Case(
        lambda: optional_properties(10_000), "json", '{"key7": "a", "key9999": "b", "other": 1}'
    ),
    "an enum of a million": Case(
        lambda: {"enum": [f"v{n}" for n in range(10**6)]}, "json", '"v77"'
    ),
    "an enum of 300,000": Case(
        lambda: {"enum": [f"v{n}" for n in range(300_000)]}, "json", '"v77"'
    ),
    "a choice of a million": Case(lambda: [f"v{n}" for n in range(10**6)], "choice", "v77"),
    "(a{1000}){1000}": Case(lambda: "(a{1000}){1000}", "regex", "a" * 3000),
    "[ab]*a[ab]{40}": Case(lambda: "[ab]*a[ab]{40}", "regex", "abbabaabbbab" * 20),
    "a maxLength of a billion": Case(
        lambda: {"type": "string", "maxLength": 10**9}, "json", '"' + "some words " * 500
    ),
    "40 overlapping oneOfs under allOf": Case(lambda: overlapping(40), "json", '{"a0": 1'),
    "((x{0,900}){0,900}){0,900}y": Case(lambda: "((x{0,900}){0,900}){0,900}y", "regex", "x" * 3000),
    "3,000 wide classes, ignoring case": Case(
        lambda: "(?i)" + "".join(f"[{chr(0x100 + n)}-\U0010ffff]" for n in range(3000)),
        "regex",
        "雪",
    ),
    "a Lark terminal of up to 6,000 characters": Case(
        lambda: r"start: /[^\n]{1,6000}/", "lark", "some words " * 500
    ),
    "a Lark rule with 20 optional items": Case(
        lambda: "start: " + " ".join(f'"k{n};"?' for n in range(20)), "lark", "k3;k19;"
    ),
    "start: start start, on 2,000 letters": Case(
        lambda: 'start: start start | "a" |', "lark", "a" * 2000
    ),
    "a template that expands without end": Case(
        lambda: 'start: t{"a"}\nt{x}: x | t{t{x}}', "lark", "a"
    ),
    "terminals that double 30 times": Case(lambda: doubling_terminals(30), "lark", "abab"),
    "a minLength of a billion, under a budget": Case(
        lambda: {"type": "string", "minLength": 10**9}, "json", '"some words', 2 * 10**9
    ),
    "anyOf of one dict twice, 60 deep": Case(lambda: doubling_schema(60), "json", "1"),
    "output nested 100,000 deep": Case(lambda: True, "json", "[" * 100_000 + "]" * 100_000),
}


def _memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def _attempt(case: Case, connection: Connection) -> None:
    source, encoding = case.make(), inputs.llama3_tiktoken()
    tokens = [
        t for n in range(0, len(case.text), 999) for t in encoding.encode(case.text[n : n + 999])
    ]
    bitmask, before = allocate_bitmask(1, encoding.n_vocab), _memory("VmRSS")
    resource.setrlimit(resource.RLIMIT_AS, (_memory("VmSize") + CAP,) * 2)
    began, outcome = perf_counter(), "works"
    try:
        matcher = Guide(getattr(Grammar, case.kind)(source), encoding).matcher(
            max_tokens=case.max_tokens
        )
        for token in tokens:
            matcher.fill_bitmask(bitmask)
            if not (bitmask[0, token >> 5] >> (token & 31) & 1 and matcher.advance(token)):
                outcome = "a valid token was refused"
    except LimitError:
        outcome = "LimitError"
    except BaseException as error:
        outcome = type(error).__name__
    connection.send((outcome, perf_counter() - began, max(_memory("VmHWM") - before, 0) / 2**20))


def attempt(case: Case, timeout: float = 120) -> tuple[str, float, float]:
    """The outcome, the seconds and the MiB that it took."""
    regex_guide("a", Vocabulary.from_tokenizer(inputs.llama3_tiktoken()))  # Loads the kernels.
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_attempt, args=(case, theirs))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(timeout) else ("hang", timeout, 0)
    except EOFError:
        return "crash", 0, 0
    finally:
        process.kill()
        process.join()

"""Seeded texts for the grammar benchmark, laid out as people write them."""

import json
import random
from collections.abc import Callable
from typing import Any

WORDS = (  # noqa: SIM905
    "account address amount balance buffer city count customer date delta email height item key "
    "length level message name node offset order owner price rate region result score size state "
    "status step title total user value weight width"
).split()


def name(rng: random.Random) -> str:
    return "_".join(rng.sample(WORDS, rng.choice([1, 1, 2])))


def number(rng: random.Random) -> str:
    return str(rng.choice([rng.randrange(10), rng.randrange(5000), rng.randrange(999) / 10]))


def phrase(rng: random.Random, longest: int = 6) -> str:
    return " ".join(rng.choices(WORDS, k=rng.randint(1, longest))).capitalize()


def several(rng: random.Random, separator: str, most: int, make: Callable[[], str]) -> str:
    return separator.join(make() for _ in range(rng.randint(1, most)))


def arithmetic(rng: random.Random, depth: int = 4) -> str:
    def operand() -> str:
        if depth and rng.random() < 0.35:
            return f"({arithmetic(rng, depth - 1)})"
        return rng.choice(["", "", "-"]) + rng.choice([name, number])(rng)

    rest = (f" {rng.choice('+-*/')} {operand()}" for _ in range(rng.randint(1, 4)))
    return operand() + "".join(rest)


def _query(rng: random.Random, depth: int) -> str:
    def field() -> str:
        return rng.choice(["", f"{rng.choice(WORDS)}."]) + name(rng)

    def value() -> str:
        return rng.choice([field(), field(), number(rng), f"SUM({field()})", "COUNT(*)"])

    def test() -> str:
        if depth and rng.random() < 0.2:
            return f"{field()} IN ({_query(rng, depth - 1)})"
        ends = [f"= {value()}", f">= {number(rng)}", f"LIKE '{phrase(rng)}%'", "IS NOT NULL"]
        return f"{field()} {rng.choice(ends)}"

    clauses = [
        f"LEFT JOIN {name(rng)} AS {rng.choice(WORDS)} ON {test()}",
        f"WHERE {several(rng, rng.choice([' AND ', ' OR ']), 3, test)}",
        f"GROUP BY {several(rng, ', ', 2, field)}",
        f"ORDER BY {field()} DESC",
        f"LIMIT {rng.randrange(100)}",
    ]
    start = [f"SELECT {several(rng, ', ', 4, value)}", f"FROM {name(rng)}"]
    return "\n".join(start + [clause for clause in clauses if rng.random() < 0.6])


def sql(rng: random.Random) -> str:
    return _query(rng, 2) + ";"


def _expression(rng: random.Random, depth: int = 2) -> str:
    def operand() -> str:
        if depth and rng.random() < 0.3:
            inner = _expression(rng, depth - 1)
            forms = ["({1})", "{0}[{1}]", "{0}({1})", '{0}("{2}", {1})']
            return rng.choice(forms).format(name(rng), inner, phrase(rng))
        return rng.choice([name(rng), number(rng), f"{name(rng)}.{name(rng)}"])

    return several(rng, f" {rng.choice(['+', '-', '*', '<', '==', '&&'])} ", 3, operand)


def _block(rng: random.Random, depth: int) -> str:
    def statement() -> str:
        if depth < 3 and rng.random() < 0.35:
            head = rng.choice(["if ({0})", "while ({0})", "for (i = 0; {0}; i += 1)"])
            return f"{head.format(_expression(rng))} {_block(rng, depth + 1)}"
        form = rng.choice(["int {0} = {1};", "{0} = {1};", "{0}({1});", "return {1};"])
        return form.format(name(rng), _expression(rng))

    indent = "\n" + "    " * depth
    return f"{{{indent}    {several(rng, indent + '    ', 4, statement)}{indent}}}"


def c(rng: random.Random) -> str:
    parameters = several(rng, ", ", 3, lambda: f"{rng.choice(['int ', 'char *'])}{name(rng)}")
    return f"int {name(rng)}({parameters}) {_block(rng, 0)}"


_PARAMETERS: list[tuple[Any, Callable[[random.Random], Any]]] = [
    ({"type": "string"}, phrase),
    ({"type": "string"}, name),
    ({"type": "integer"}, lambda rng: rng.randrange(5000)),
    ({"type": "number"}, lambda rng: rng.randrange(999) / 10),
    ({"type": "boolean"}, lambda rng: rng.random() < 0.5),
    ({"type": "string", "enum": WORDS[:5]}, lambda rng: rng.choice(WORDS[:5])),
    ({"type": "array", "items": {"type": "string"}}, lambda rng: rng.sample(WORDS, 3)),
]


LOG_LINE = (
    r"[0-9]{4}-[0-9]{2}-[0-9]{2} (INFO|WARN|ERROR) [a-z_]+@[a-z]+\.(com|org): [A-Za-z ]{1,200}"
)
_CJK_WORDS = "我们 今天 数据 模型 北京 问题 可以 時間 です 東京 ありがとう 한국 사람 入力 麒麟"


def log_line(rng: random.Random) -> str:
    date = f"{rng.randrange(1990, 2030)}-{rng.randrange(1, 13):02}-{rng.randrange(1, 29):02}"
    level = rng.choice(["INFO", "WARN", "ERROR"])
    sender = f"{rng.choice(WORDS)}_{rng.choice(WORDS)}@{rng.choice(WORDS)}.org"
    return f"{date} {level} {sender}: {phrase(rng, 15)}"


def cjk(rng: random.Random) -> str:
    return "".join(rng.choices(_CJK_WORDS.split(), k=rng.randint(3, 15))) + "。"


def record(rng: random.Random) -> tuple[Any, Any]:
    """The schema of an object, and an instance."""
    kinds = {name(rng): rng.choice(_PARAMETERS) for _ in range(rng.randint(4, 9))}
    properties = {key: schema for key, (schema, _) in kinds.items()}
    schema = {"type": "object", "properties": properties, "required": list(kinds)}
    return schema | {"additionalProperties": False}, {
        k: make(rng) for k, (_, make) in kinds.items()
    }


def tools(rng: random.Random, count: int, replies: int) -> tuple[list[Any], list[str]]:
    """Definitions, and replies with some text and then one or two calls in Hermes' format."""
    kinds: dict[str, dict[str, Any]] = {}
    while len(kinds) < count:
        verb = rng.choice(["get", "set", "list", "find", "delete"])
        keys = [name(rng) for _ in range(rng.randint(1, 5))]
        kinds[f"{verb}_{name(rng)}"] = {key: rng.choice(_PARAMETERS) for key in keys}

    def definition(tool: str) -> Any:
        parameters = {
            "type": "object",
            "properties": {key: schema for key, (schema, _) in kinds[tool].items()},
            "required": list(kinds[tool])[:2],
            "additionalProperties": False,
        }
        return {"type": "function", "function": {"name": tool, "parameters": parameters}}

    def call() -> str:
        tool = rng.choice(list(kinds))
        arguments = {key: make(rng) for key, (_, make) in kinds[tool].items()}
        return f"<tool_call>\n{json.dumps({'name': tool, 'arguments': arguments})}\n</tool_call>"

    texts = [f"{phrase(rng, 30)}.\n" + several(rng, "\n", 2, call) for _ in range(replies)]
    return list(map(definition, kinds)), texts

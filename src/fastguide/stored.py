"""What the pickles of vocabularies, grammars, guides and processors hold.

Each holds a dict of named fields and a version. Versions 1 and 2 had no number, and most of their
fields had no names. To change a field, raise `VERSION`, and let `unpack` convert the older form.
"""

from typing import Any, TypeAlias

Fields: TypeAlias = dict[str, Any]

VERSION = 3

# The fields of versions 1 and 2, in order. Version 1 lacks some of the last, which have defaults.
_POSITIONS = {
    "vocabulary": "identity tokens eos_token_ids special_tokens hides_first_space",
    "guide": "grammar tokenizer eos_token_ids leading_space prefix",
    "lmdeploy request": "guide stop_ids budget",
    # The kinds of grammar.
    "json": "schema options",
    "regex": "pattern flags",
    "xgrammar_regex": "pattern",
    "choice": "texts",
    "machine": "classes moves accepting",
    "text": "markers max_length reserve",
    "marker": "text",
    "token": "token",
    "lark": "text start imports max_ignored syntax",
    "gbnf": "text start",
    "tools": "tools format mode parallel reasoning options",
    "structural_tag": "spec options",
    "repeat": "parts at_least at_most",
}


def pack(**fields: object) -> Fields:
    return {"version": VERSION, **fields}


def unpack(what: str, state: Any) -> Fields:
    """The fields of a state that any release wrote.

    Args:
        what: "grammar", or the name of another thing that is stored.
        state: An object's state, or all the arguments of the function that restores it.

    Raises:
        ValueError: A later release wrote it.
    """
    if isinstance(state, tuple) and len(state) == 1:
        (state,) = state
    if isinstance(state, tuple) and what == "grammar" and isinstance(state[0], dict):
        state = state[0] | {"parts": state[1:]}
    if isinstance(state, tuple):
        return _grammar_fields(*state) if what == "grammar" else _named(what, state)
    fields = dict(state)
    if (version := fields.pop("version", 2)) > VERSION:
        raise ValueError(
            f"this {what} was stored in format {version}, and this fastguide reads formats up to "
            f"{VERSION}; upgrade fastguide"
        )
    return fields


def _named(what: str, values: tuple[object, ...]) -> Fields:
    return dict(zip(_POSITIONS[what].split(), values, strict=False))


def _grammar_fields(kind: str, *values: object) -> Fields:
    if kind in ("concat", "union"):
        return {"kind": kind, "parts": values}
    if kind == "repeat":
        values = values[:1], *values[1:]
    if kind == "tools" and len(values) == 5:  # Version 1 has no `reasoning`.
        values = *values[:4], False, values[4]
    return {"kind": kind, **_named(kind, values)}

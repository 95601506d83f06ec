"""The `guided_*` fields of a request: writing them from Python objects, and reading them."""

import enum
import os
import re
from collections.abc import Iterable, Mapping
from json import dumps
from typing import Any, Literal

from fastguide.grammar.cfg.source import read_text
from fastguide.grammar.choice import read_choices
from fastguide.grammar.json_schema import read_schema
from fastguide.grammar.json_schema.options import KeyOrder
from fastguide.grammar.tools.structural_tags import read_spec
from fastguide.integrations.request_grammar import Constraint, served_constraint
from fastguide.integrations.switches import is_on
from fastguide.integrations.vllm.settings import FINISH, SWITCH

ANY_OBJECT = '{"type": "object"}'

_PREFIX = "guided_"
_KINDS = {
    "json": (str, dict, bool),
    "regex": (str,),
    "choice": (list, tuple, str),
    "grammar": (str,),
    "json_object": (bool,),
    "structural_tag": (str, dict),
}
_OPTIONS = {
    "whitespace": (str,),
    "extra_keys": (bool,),
    "key_order": (str,),
    "max_depth": (int,),
    "python_type": (bool,),
    "after": (str,),
    "reserve": (int,),
    "finish": (bool,),
}
_FIELDS = _KINDS | _OPTIONS
_INLINE_FLAGS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.X: "x"}


def guided_args(
    *,
    json: Any = None,
    regex: str | re.Pattern[str] | None = None,
    choice: Iterable[str] | type[enum.Enum] | None = None,
    grammar: str | os.PathLike[str] | None = None,
    json_object: bool = False,
    structural_tag: Any = None,
    whitespace: Literal["flexible", "compact", "spaced"] | None = None,
    extra_keys: bool | None = None,
    key_order: KeyOrder | None = None,
    max_depth: int | None = None,
    after: str | None = None,
    finish: bool = False,
    reserve: int | None = None,
) -> dict[str, Any]:
    """The fields for `SamplingParams(extra_args=...)`, or for `vllm_xargs` over HTTP.

    Args:
        json, regex, choice, grammar, json_object, structural_tag: Exactly one of these, as
            `Grammar` takes it. `json_object=True` admits any JSON object.
        whitespace, extra_keys, key_order, max_depth: See `Grammar.json`.
        after: A marker such as `"</think>"`. The text is free up to it.
        finish: Complete the text within the request's `max_tokens`.
        reserve: With `after` and `finish`, the tokens to leave for what follows the marker.
    """
    schema, is_python_type = (None, False) if json is None else read_schema(json)
    fields = {
        "json": None if json is None else dumps(schema),
        "regex": _with_inline_flags(regex) if isinstance(regex, re.Pattern) else regex,
        "choice": None if choice is None else list(read_choices(choice)),
        "grammar": None if grammar is None else read_text(grammar),
        "json_object": json_object or None,
        "structural_tag": None if structural_tag is None else dumps(read_spec(structural_tag)),
        "whitespace": whitespace,
        "extra_keys": extra_keys,
        "key_order": key_order,
        "max_depth": max_depth,
        "python_type": is_python_type or None,
        "after": after,
        "finish": finish or None,
        "reserve": reserve,
    }
    arguments = {_PREFIX + name: value for name, value in fields.items() if value is not None}
    if read_constraint(arguments) is None:
        raise ValueError(f"pass one of {', '.join(_KINDS)}")
    return arguments


def _with_inline_flags(pattern: re.Pattern[str]) -> str:
    letters = "".join(letter for flag, letter in _INLINE_FLAGS.items() if pattern.flags & flag)
    return f"(?{letters}){pattern.pattern}" if letters else pattern.pattern


def read_constraint(extra_args: Mapping[str, Any] | None) -> Constraint | None:
    """Read a request's constraint from its extra arguments.

    None for an unguided request. A misspelt field raises, lest it leave the output free.
    """
    fields = _read_fields(extra_args or {})
    if fields.get("json_object") is False:
        del fields["json_object"]
    if not fields:
        return None
    kinds = [name for name in _KINDS if name in fields]
    if len(kinds) != 1:
        raise ValueError(f"a request needs exactly one of {_listed(_KINDS)}")
    kind = kinds[0]
    source = fields[kinds[0]]
    if kind == "json_object":
        kind = "json"
        source = ANY_OBJECT
    options = {name: fields[name] for name in _OPTIONS.keys() & fields.keys() - {"finish"}}
    options["is_python_type"] = options.pop("python_type", False)
    return served_constraint(kind, source if isinstance(source, str) else dumps(source), **options)


def constraint_of(params: Any) -> Constraint | None:
    """Read the constraint in a request's `SamplingParams`.

    The backend reads `guided_finish` too.
    """
    fields = params.extra_args or {}
    if params.structured_outputs is not None and is_on(SWITCH):
        fields = {name: value for name, value in fields.items() if name != _PREFIX + "finish"}
    return read_constraint(fields)


def has_budget(params: Any) -> bool:
    """Whether a request's text must be complete within its `max_tokens`."""
    fields = params.extra_args or {}
    if (fields.get("kv_transfer_params") or {}).get("do_remote_decode"):
        return False  # This server only reads the prompt, and is given one token for that.
    return bool(fields.get(_PREFIX + "finish") or (params.structured_outputs and is_on(FINISH)))


def _read_fields(extra_args: Mapping[str, Any]) -> dict[str, Any]:
    fields = {}
    for key, value in extra_args.items():
        if not isinstance(key, str) or not key.startswith(_PREFIX) or value is None:
            continue
        if (name := key.removeprefix(_PREFIX)) not in _FIELDS:
            raise ValueError(f"{key} is not known; the fields are {_listed(_FIELDS)}")
        types: tuple[type, ...] = _FIELDS[name]
        if bool in types and value in (0, 1):  # HTTP turns booleans into integers.
            value = bool(value)
        if not isinstance(value, types):
            expected = " or ".join(each.__name__ for each in types)
            raise ValueError(f"{key} must be a {expected}, got {type(value).__name__}")
        fields[name] = value
    return fields


def _listed(names: Iterable[str]) -> str:
    return ", ".join(_PREFIX + name for name in names)

"""What a prompt says about the output, with `describe=True`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fastguide.generation.guides import tools_of
from fastguide.grammar import Grammar, sources
from fastguide.grammar.joins import leaves
from fastguide.grammar.json_schema.python_types.adapters import adapter_of

_MOST_LINES = 500  # Shared definitions can make an outline far longer than its schema.
_PLAIN_LINE = re.compile(r"- [^:(]*(?:\([-\w]+(?: or null)?\))?")  # The mask will tell as much.
_OUTLINED = {"type", "properties", "required", "items", "description", "$ref", "anyOf", "format"}
_UNSAID = {"title", "default", "additionalProperties", "$defs", "definitions", "$schema", "$id"}


class Instruction(NamedTuple):
    """The text before and after the last user message."""

    before: str = ""
    after: str = ""


def instruction_for(grammar: Grammar) -> Instruction:
    for part in leaves(grammar):
        if isinstance(part.source, sources.JsonSource):
            # Our own schema of a type spells out checks, at a length that would not help a model.
            given = part.origin and adapter_of(part.origin.get()).json_schema()
            return _describe_schema(given or part.source.schema)
    if tools := [_spell(each["function"]) for each in tools_of(grammar)]:
        return Instruction(before="\n".join(["You can call these tools:", *tools, "\n"]))
    match source := grammar.source:
        case sources.ChoiceSource():
            wish = f"one of: {', '.join(source.texts)}"
        case sources.RegexSource():
            wish = f"text that matches this regex: {source.pattern}"
        case sources.RulesSource():
            wish = f"text of this grammar:\n{source.text}"
        case _:
            raise ValueError(f"describe=True cannot describe {grammar!r}; say it in the prompt")
    return Instruction(after=f"\n\nAnswer with {wish}")


class _NoOutlineError(Exception):
    pass


def _describe_schema(schema: Any) -> Instruction:
    """Only the keys' names follow the user's text, since a small model copies what it read last."""
    try:
        top = _Outline(schema).entry(schema, ())
    except _NoOutlineError:
        return Instruction(before=f"Answer with JSON that fits this schema:\n{_spell(schema)}\n\n")
    kind = f" ({', '.join(top.notes)})" if top.notes else ""
    names = f", with the keys {', '.join(top.keys)}" if top.keys else ""
    is_telling = not all(map(_PLAIN_LINE.fullmatch, top.lines))
    lines = [top.description, *(["The answer's keys:", *top.lines] if is_telling else [])]
    before = "\n".join(filter(None, lines))
    return Instruction(before and f"{before}\n\n", f"\n\nAnswer in JSON{kind}{names}.")


class _Entry(NamedTuple):
    notes: list[str]  # Its type, and other constraints.
    description: str
    lines: list[str]  # For its keys, or for those of its items.
    keys: Sequence[str] = ()  # Its own.


class _Outline:
    """A schema as a list of keys. It raises for a schema that such a list would not do justice."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._lines_left = _MOST_LINES

    def entry(self, schema: Any, within: tuple[str, ...]) -> _Entry:
        """`within` has the references that lead here."""
        if not isinstance(schema, Mapping):
            return _Entry([], "", [])
        if "$ref" in schema:
            target = self._definition(schema["$ref"], within)
            beside = {key: each for key, each in schema.items() if key != "$ref"}
            return self.entry({**target, **beside}, (*within, schema["$ref"]))
        options = [self.entry(each, within) for each in schema.get("anyOf", ())]
        item = self.entry(schema.get("items"), within)
        own_lines = list(self._keys(schema, within))
        groups = [each for each in (own_lines, item.lines, *(o.lines for o in options)) if each]
        if len(groups) > 1:
            raise _NoOutlineError
        notes = [_kind_of(schema, item), " or ".join(map(_as_an_option, options))]
        notes += _constraints(schema)
        described = (schema.get("description"), *(each.description for each in (item, *options)))
        description = " ".join(map(str, filter(None, described)))
        return _Entry(
            [*filter(None, notes)],
            description,
            groups[0] if groups else [],
            [*schema.get("properties", ())],
        )

    def _keys(self, schema: Mapping[str, Any], within: tuple[str, ...]) -> Iterator[str]:
        for key, value in schema.get("properties", {}).items():
            self._lines_left -= 1
            if self._lines_left < 0:
                raise _NoOutlineError
            notes, description, lines, _ = self.entry(value, within)
            line = f"- {key}" + (f" ({', '.join(notes)})" if notes not in ([], ["string"]) else "")
            yield f"{line}: {description}" if description else line
            yield from (f"  {each}" for each in lines)

    def _definition(self, reference: str, within: tuple[str, ...]) -> Mapping[str, Any]:
        section, _, name = reference.removeprefix("#/").partition("/")
        target = self._root.get(section, {}).get(name) if section in _UNSAID else None
        if reference in within or not isinstance(target, Mapping):
            raise _NoOutlineError
        return target


def _kind_of(schema: Mapping[str, Any], item: _Entry) -> str:
    if item.notes or item.lines:
        return f"list of {_as_an_option(item)}"
    kind = schema.get("format", schema.get("type", ""))
    if kind == "object" and "properties" in schema:
        return ""
    return " or ".join(kind) if isinstance(kind, list) else str(kind)


def _as_an_option(entry: _Entry) -> str:
    return ", ".join(entry.notes) or ("object" if entry.lines else "any value")


def _constraints(schema: Mapping[str, Any]) -> Iterator[str]:
    """The other keywords, as they are. One that holds a schema has no place in an outline."""
    for keyword, value in schema.items():
        holds_extras = keyword == "additionalProperties" and isinstance(value, Mapping)
        if keyword in _OUTLINED or (keyword in _UNSAID and not holds_extras):
            continue
        if "{" in (text := _spell(value)) and not isinstance(value, str):
            raise _NoOutlineError
        yield f"one of {text}" if keyword == "enum" else f"{keyword} {text}"


def _spell(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)

"""YAML as JSON data, by the core schema of YAML 1.2.

PyYAML's own loaders follow YAML 1.1, in which `no` is false, `1e3` is a string and `2024-01-01` is
a date. So only its parser is used. Its events also let the depth be checked as it grows.
"""

import re
from typing import Any

import yaml

from fastguide import limits
from fastguide.grammar.input import size

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]+")
_IN_ANOTHER_BASE = re.compile(r"0o[0-7]+|0x[0-9a-fA-F]+")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_INFINITY = re.compile(r"[-+]?\.(?:inf|Inf|INF)")
_STANDARD_TAG = "tag:yaml.org,2002:"
_STRING_TAGS = ("!", _STANDARD_TAG + "str")
_TAGS = (None, *(_STANDARD_TAG + name for name in ("null", "bool", "int", "float", "map", "seq")))


def parse_yaml(text: str, what: str) -> Any:
    """An alias is the same object as its anchor. A fault is a `ValueError` with its place."""
    size.check_size(len(text), what)
    reader = _Reader(what)
    try:
        for event in yaml.parse(text, _PARSER):
            reader.take(event)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        has_fence = re.search("^```", text, re.MULTILINE) and text.lstrip().startswith("`")
        cause = "remove the code fence around it" if has_fence else str(error.problem)
        raise _fault(cause, mark) from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from None
    if reader.documents in ([], [None]):
        raise ValueError("it is empty")
    if len(reader.documents) > 1:
        raise ValueError("it holds several documents; keep one")
    size.check_json_data(reader.documents[0], what)
    return reader.documents[0]


class _Reader:
    def __init__(self, what: str) -> None:
        self.documents: list[Any] = []
        self._what = what
        self._anchors: dict[str, Any] = {}
        self._open: list[tuple[Any, list[Any]]] = []  # Each start, with the nodes since.
        self._merged = 0

    def take(self, event: Any) -> None:
        if isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
            if event.tag not in (*_TAGS, *_STRING_TAGS):
                raise _fault(f"the tag {event.tag!r} has no meaning in JSON", event.start_mark)
            if isinstance(event, yaml.ScalarEvent):
                self._add(event.value if self._is_key() else _scalar(event), event.anchor)
            elif len(self._open) == limits.NESTING:
                raise size.too_deep(self._what)
            else:
                self._open.append((event, []))
        elif isinstance(event, yaml.CollectionEndEvent):
            start, nodes = self._open.pop()
            is_list = isinstance(event, yaml.SequenceEndEvent)
            self._add(nodes if is_list else self._mapping(nodes, start.start_mark), start.anchor)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                cause = f"the anchor {event.anchor!r} is not complete here; use $ref for recursion"
                raise _fault(cause, event.start_mark)
            self._add(self._anchors[event.anchor], None)

    def _is_key(self) -> bool:
        if not self._open:
            return False
        start, nodes = self._open[-1]
        return isinstance(start, yaml.MappingStartEvent) and len(nodes) % 2 == 0

    def _add(self, value: Any, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = value
        (self._open[-1][1] if self._open else self.documents).append(value)

    def _mapping(self, nodes: list[Any], mark: Any) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key, value in zip(nodes[::2], nodes[1::2], strict=True):
            if not isinstance(key, str):
                raise _fault("a key is not a string, in the mapping", mark)
            if key in own:
                raise _fault(f"the key {key!r} comes twice in the mapping", mark)
            own[key] = value
        if "<<" not in own:
            return own
        bases = own.pop("<<")
        merged = dict[str, Any]()
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise _fault("<< takes mappings, in the mapping", mark)
            self._merged += len(base)
            size.check_size(2 * self._merged, self._what)
            merged |= {key: value for key, value in base.items() if key not in merged}
        return merged | own


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag in _STRING_TAGS or (event.style and event.tag is None):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _IN_ANOTHER_BASE.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text):
        return float(text)
    return float(text.replace(".", "")) if _INFINITY.fullmatch(text) else text


def _fault(cause: str, mark: Any) -> ValueError:
    return ValueError(f"{cause} at line {mark.line + 1}, column {mark.column + 1}")

"""A prompt with places for a record's fields."""

import json
import re
from collections.abc import Mapping

_PART = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")


class Template:
    """`{name}` stands for a field, and a doubled brace for itself. A field's text stays text."""

    def __init__(self, text: str) -> None:
        self._text = text
        places = (part[1] for part in _PART.finditer(text) if part[1] is not None)
        self.names = list(dict.fromkeys(places))
        if not self.names:
            raise ValueError("--template names no field; put one in braces, as in 'Who is {name}?'")

    def fill(self, fields: Mapping[str, object]) -> str:
        """The prompt, which is empty if all the fields that it uses are."""
        texts = {name: _text_of(fields[name]) for name in self.names}
        if not "".join(texts.values()).strip():
            return ""
        return _PART.sub(lambda part: part[0][0] if part[1] is None else texts[part[1]], self._text)


def _text_of(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)

"""From JSON to a value of a Python type."""

import json
import re
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from fastguide.automaton.automaton import Automaton
from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema import Options, exact_json
from fastguide.grammar.json_schema.options import NUMBER_TEXT
from fastguide.grammar.json_schema.python_types.adapters import adapter_of
from fastguide.grammar.language import Language
from fastguide.grammar.sources import JsonSource
from fastguide.lazy import cached_property

_STRING_OR_FRACTION = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(-?\d++[.eE][-+.\deE]*+)|\d++')


class TypedReader:
    """`schema` is the one that was made from the type."""

    def __init__(self, python_type: object, schema: Json, options: Options) -> None:
        self._adapter = adapter_of(python_type)
        self._source = JsonSource(schema, replace(options, is_python_type=True, key_order="any"))
        self._may_have_decimals = NUMBER_TEXT in json.dumps(schema)

    def __call__(self, text: str) -> Any:
        try:
            return self._adapter.validate_json(
                self._exact(text) if self._may_have_decimals else text
            )
        except ValidationError as error:
            if "recursion limit" not in error.errors()[0]["msg"]:  # Its parser stops at 200 levels.
                raise
        return self._adapter.validate_python(exact_json.plain(exact_json.loads(text)))

    def _exact(self, text: str) -> bytes:
        """Put quotes around each `Decimal`, since pydantic reads a JSON number as a float first.

        The grammar tells where one stands: a string may too, but only with a number in it.
        """
        data = text.encode()
        numbers = [each for each in _STRING_OR_FRACTION.finditer(data) if each[1]]
        inexact = [each for each in numbers if repr(float(each[1])).encode() != each[1]]
        if not inexact:
            return data
        automaton: Automaton = self._language.automaton()
        state, position, parts = automaton.start, 0, []
        for number in inexact:
            parts.append(data[position : number.start()])
            state = automaton.read(state, parts[-1]).state
            quoted = b'"%b"' % number[1]
            fits = automaton.read(state, quoted).length == len(quoted)
            parts.append(quoted if fits and automaton.read(state, b'"x').length < 2 else number[1])
            state, position = automaton.read(state, number[1]).state, number.end()
        return b"".join([*parts, data[position:]])

    @cached_property
    def _language(self) -> Language:
        options = replace(self._source.options, whitespace="flexible")
        return replace(self._source, options=options).load()[0]

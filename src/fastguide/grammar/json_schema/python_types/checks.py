"""The constraints that pydantic checks on a value once it has been parsed, and perhaps changed.

A constraint on a union, or after a validator, is a function of its own. It can be translated only
where the Python value has the same size as its JSON.
"""

from numbers import Number
from typing import Any

from pydantic.json_schema import JsonSchemaValue

from fastguide.grammar.json_schema.options import HIDDEN_CHECK
from fastguide.grammar.json_schema.python_types import core, numbers, strings
from fastguide.grammar.json_schema.python_types.core import CoreSchema
from fastguide.grammar.json_schema.python_types.times import TIME_TYPES, describe_time

_MEASURED_KINDS = {"str", "list", "tuple", "deque", "none", "EmailStr._validate"}
_NUMBER_KINDS = {"int", "float", "decimal", "fraction", "ByteSize._validate"}


def refused(check: str) -> JsonSchemaValue:
    return {HIDDEN_CHECK: check}


def both(described: JsonSchemaValue, more: JsonSchemaValue) -> JsonSchemaValue:
    return {"allOf": [described, more]} if more else described


class LateChecks:
    def __init__(self, definitions: core.Definitions, config: Any) -> None:
        self._core = definitions
        self._config = config

    def bounded(self, schema: CoreSchema, described: JsonSchemaValue) -> JsonSchemaValue:
        bound = schema["function"]["function"].keywords
        for name in bound:  # pydantic writes it under its own name, which is no keyword.
            described.pop(name, None)
        value = next(iter(bound.values()))
        kinds = self._core.kinds(schema) - {"none"}
        if len(kinds) == 1 and type(value) is TIME_TYPES.get(kind := min(kinds)):
            # Python cannot compare a time that has an offset with one that has none.
            zone = "aware" if getattr(value, "tzinfo", None) else "naive"
            if "multiple_of" not in bound:
                times = describe_time({"type": kind, "tz_constraint": zone, **bound})
                return both(described, {"anyOf": [times, {"type": "null"}]})
        if not kinds & _NUMBER_KINDS or not isinstance(value, Number):
            return both(described, refused("the bounds of this value"))
        keywords = numbers.number_keywords(bound)
        if not numbers.is_exact_step(keywords.get("multipleOf", 1)):
            return both(described, refused("for a multiple by dividing doubles"))
        if "multipleOf" in keywords and "float" in kinds:
            keywords = numbers.within(keywords, 1e15)
        return both(described, {"type": ["number", "null"], **keywords})

    def length(self, schema: CoreSchema) -> JsonSchemaValue:
        ((name, length),) = schema["function"]["function"].keywords.items()
        edge = name[:3]
        kinds = self._core.kinds(schema)
        # Equal items of a set count once, and so do equal keys. A character is a byte or more.
        also_safe = {*core.SETS, *core.MAPPINGS} if edge == "max" or length <= 1 else set()
        is_raw = edge == "min" and self._config.val_json_bytes == "utf8"
        if not kinds <= _MEASURED_KINDS | also_safe | ({"bytes"} if is_raw else set()):
            return refused("the length of this value")
        counts = {edge + counted: length for counted in ("Length", "Items", "Properties")}
        texts = [leaf for leaf in self._core.leaves(schema) if leaf["type"] == "str"]
        if edge == "max" and any(map(self._changes_case, texts)):  # One letter may become two.
            return counts | strings.ASCII
        return counts | strings.STRIPPED if any(map(self.strips, texts)) else counts

    def _changes_case(self, schema: CoreSchema) -> bool:
        is_lowered = schema.get("to_lower", self._config.str_to_lower)
        return bool(is_lowered or schema.get("to_upper", self._config.str_to_upper))

    def chain(self, first: CoreSchema, checks: list[CoreSchema]) -> JsonSchemaValue:
        """What a string needs besides meeting each step."""
        if any(core.own_function(check) != core.LATE_STRING_CHECK for check in checks):
            return refused("a chain of validators")
        texts = [*self._core.leaves(first), *(check["schema"] for check in checks)]
        has_pattern = any("pattern" in check["schema"] for check in checks)
        if not self._core.kinds(first) <= {"str", "int", "float", "bool", "none"} or (
            has_pattern and any(map(self._changes_case, texts))
        ):
            return refused("a constraint that follows a validator")
        return dict(strings.STRIPPED) if any(map(self.strips, texts)) else {}

    def distinctness(self, schema: CoreSchema, compared: CoreSchema) -> JsonSchemaValue:
        """Describe that a collection's items must differ.

        A minimum length holds only if values that differ in JSON differ in Python too.
        """
        if schema.get("min_length", 0) <= 1:
            return {}
        is_key = schema["type"] in core.MAPPINGS
        leaves = list(self._core.leaves(compared))
        kinds = {leaf["type"] for leaf in leaves}
        literal_kinds = {"str", "enum", "literal", "date", "bool", "any" if is_key else "int"}
        texts = [leaf for leaf in leaves if leaf["type"] == "str"]
        is_changed = any(self.strips(each) or self._changes_case(each) for each in texts)
        if len(kinds) == 1 and kinds <= literal_kinds and not is_changed:
            return {}
        return refused("the length after it has dropped equal values")

    def strips(self, schema: CoreSchema) -> bool:
        return bool(schema.get("strip_whitespace", self._config.str_strip_whitespace))

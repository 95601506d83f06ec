"""The schema of a Python type, from pydantic.

pydantic checks more than its schemas say. Such a check is translated, or marked to be refused.
"""

import enum
import json
import math
import re
from collections.abc import Hashable
from typing import Any

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import (
    PydanticOmit,
    SchemaError,
    SchemaValidator,
    ValidationError,
    to_jsonable_python,
)

from fastguide.errors import UnsupportedError
from fastguide.grammar.json_schema.options import HIDDEN_CHECK, JSON_TEXT, NUMBER_TEXT
from fastguide.grammar.json_schema.python_types import core, numbers, strings
from fastguide.grammar.json_schema.python_types.adapters import adapter_of
from fastguide.grammar.json_schema.python_types.checks import LateChecks, both, refused
from fastguide.grammar.json_schema.python_types.core import CoreSchema
from fastguide.grammar.json_schema.python_types.fields import Field, alias_paths, describe_fields
from fastguide.grammar.json_schema.python_types.times import TIME_TYPES, describe_time
from fastguide.grammar.regex.ecma import FOR_RE

_BY_KIND = {
    **dict.fromkeys(TIME_TYPES, describe_time),
    **dict.fromkeys(("url", "multi-host-url"), strings.describe_url),
    "uuid": strings.describe_uuid,
}
_SCALAR_TYPES = {"string", "integer", "number", "boolean", "null"}
_PLAIN_VALUES = {str, int, bool, type(None)}
_WITHOUT_OWN_SCHEMA = ("function-before", "function-wrap", "function-plain", "any", "definitions")
_DESCRIBING_FUNCTIONS = ("pydantic_js_functions", "pydantic_js_annotation_functions")
# `pydantic.json_schema` has the annotations by which users replace a description.
_OWN_MODULES = re.compile(r"pydantic\.(?!json_schema)")
_FREE_FORMATS = (None, "password", "path", "binary")
_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x", re.ASCII: "a"}


def describe(python_type: Any) -> JsonSchemaValue:
    if isinstance(python_type, int | float | list | tuple | set | BaseModel):
        raise TypeError(
            "a schema is a dict, a bool, JSON text, a Path or a type, "
            f"got an instance of {type(python_type).__name__}"
        )
    try:
        return adapter_of(python_type).json_schema(schema_generator=_Generator)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        cause = error.message.splitlines()[0]
        raise UnsupportedError(f"pydantic cannot describe {python_type!r}: {cause}") from error
    except SchemaError as error:
        cause = " ".join(str(error).split())
        raise UnsupportedError(f"pydantic cannot validate {python_type!r}: {cause}") from error
    except PydanticOmit:
        raise UnsupportedError(f"pydantic leaves {python_type!r} out of its schemas") from None


class _Generator(GenerateJsonSchema):
    """A method named after a kind of core schema describes it, before any annotation is applied."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._core = core.Definitions()
        self._checked: set[str] = set()
        self._is_converted = False  # A validator of the user's sees the input first.

    @property
    def _checks(self) -> LateChecks:
        return LateChecks(self._core, self._config)

    def generate_inner(self, schema: CoreSchema) -> JsonSchemaValue:
        kind = schema["type"]
        reference = schema.get("ref")
        unknown = core.unknown_part(schema) and kind not in core.NEVER_JSON
        stand_in: CoreSchema = {"type": "any"} | ({"ref": reference} if reference else {})
        was_converted = self._is_converted
        if kind in ("function-before", "function-wrap") and not core.own_function(schema):
            self._is_converted = True
        try:
            described = dict(super().generate_inner(stand_in if unknown else schema))
        finally:
            self._is_converted = was_converted
        if reference is None:
            return self._with_hidden_checks(schema, described)
        # A named type is described once, so its checks belong in its definition.
        name = self.json_to_defs_refs[described["$ref"]]
        if name not in self._checked and name in self.definitions:
            self._checked.add(name)
            self.definitions[name] = self._with_hidden_checks(schema, self.definitions[name])
        return described

    def _with_hidden_checks(
        self, schema: CoreSchema, described: JsonSchemaValue
    ) -> JsonSchemaValue:
        if schema["type"] in ("int", "float", "str") and not core.unknown_part(schema):
            return self._with_own_constraints(schema, described)
        described = self._with_checks_of_its_kind(schema, described)
        if not self._may_hide_constraints(schema):
            return described
        bare = {key: each for key, each in schema.items() if key != "ref"}
        bare["metadata"] = {key: _pydantics_own(schema, key) for key in _DESCRIBING_FUNCTIONS}
        return both(described, self.generate_inner(bare))

    def _with_checks_of_its_kind(
        self, schema: CoreSchema, described: JsonSchemaValue
    ) -> JsonSchemaValue:
        kind = schema["type"]
        function = core.own_function(schema)
        if unknown := core.unknown_part(schema):
            is_given = self._is_converted and kind in core.NEVER_JSON and described
            return described if is_given else refused(unknown)
        parsed = schema["schema"] if function == "wrap_val" else schema
        if parsed["type"] in _BY_KIND:
            described.pop("format", None)
            return both(described, _BY_KIND[parsed["type"]](parsed))
        if function in core.BOUND_FUNCTIONS:
            return self._checks.bounded(schema, described)
        if function in core.LENGTH_FUNCTIONS:
            return both(described, self._checks.length(schema))
        if (function or kind == "lax-or-strict") and function not in core.TRANSPARENT_FUNCTIONS:
            return _checked_by_function(described, function)
        if kind in core.MAPPINGS:
            described.pop("propertyNames", None)
            return described | self._mapping_checks(schema)
        return described

    def definitions_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        self._core.add(schema["definitions"])
        return super().definitions_schema(schema)

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        """Do not sort: that would reorder a model that has a field named `properties`."""
        return value

    # Scalars.

    def int_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        return {"type": "integer", **_finite(numbers.number_keywords(schema))}

    def float_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        described = {"type": "number", **_finite(numbers.number_keywords(schema))}
        if "multipleOf" not in described:
            return described
        # pydantic divides doubles, and allows only a small error.
        is_exact = numbers.is_exact_step(described["multipleOf"])
        return numbers.within(described, 1e15 if is_exact else 1e6)

    def decimal_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        return numbers.describe_decimal(schema)

    def fraction_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        return numbers.describe_fraction(schema)

    def complex_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        return dict(numbers.COMPLEX)

    def str_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        described = super().str_schema(schema)
        if isinstance(pattern := schema.get("pattern"), re.Pattern):
            flags = "".join(letter for flag, letter in _FLAGS.items() if pattern.flags & flag)
            described["pattern"] = FOR_RE + (f"(?{flags})" if flags else "") + pattern.pattern
        elif pattern and schema.get("regex_engine", self._config.regex_engine) == "python-re":
            described["pattern"] = FOR_RE + pattern
        more = [strings.ASCII] if schema.get("ascii_only") else []
        if self._checks.strips(schema) and ("pattern" in described or described.get("minLength")):
            more.append(strings.STRIPPED)
        return described | {"allOf": more} if more else described

    def bytes_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        return strings.describe_bytes(schema, self._config.val_json_bytes)

    def literal_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        return self._readable(schema, super().literal_schema(schema))

    def enum_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        return self._readable(schema, super().enum_schema(schema))

    def json_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        inner = self.generate_inner(schema["schema"]) if "schema" in schema else {}
        return {"type": "string", JSON_TEXT: inner}

    def _readable(self, schema: CoreSchema, described: JsonSchemaValue) -> JsonSchemaValue:
        """Narrow a description to what pydantic reads back.

        Only the values that pydantic reads back: it writes a tuple as an array, for example.
        """
        values = schema.get("expected") or [member.value for member in schema["members"]]
        if self._is_converted or {*map(type, values)} <= _PLAIN_VALUES:
            return described
        texts = {json.dumps(value): value for value in _listed_values(schema)}
        if not (readable := [texts[text] for text in _valid_texts(schema, texts)]):
            return refused("for values that JSON cannot give, such as the members of a plain Enum")
        return described if len(readable) == len(texts) else described | {"enum": readable}

    def _with_own_constraints(
        self, schema: CoreSchema, described: JsonSchemaValue
    ) -> JsonSchemaValue:
        """An annotation such as `WithJsonSchema` can hide the constraints of a scalar."""
        if not schema.get("metadata") or "$ref" in described:
            return described
        own = getattr(self, schema["type"] + "_schema")(schema)
        lost = {key: value for key, value in own.items() if described.get(key) != value}
        if self._is_converted:
            lost.pop("type", None)
        elif "type" in lost and schema["type"] != "str" and not self._is_strict(schema):
            lost = {"anyOf": [own, {"type": "string", NUMBER_TEXT: own}]}
        return both(described, lost)

    def _is_strict(self, schema: CoreSchema) -> bool:
        return bool(schema.get("strict", self._config.strict))

    def _may_hide_constraints(self, schema: CoreSchema) -> bool:
        """Whether the user has changed its JSON Schema, which pydantic never validates with."""
        metadata = schema.get("metadata", {})
        is_changed = metadata.get("pydantic_js_extra") or any(
            metadata.get(key, []) != _pydantics_own(schema, key) for key in _DESCRIBING_FUNCTIONS
        )
        first_step = schema.get("steps", [schema])[0]
        holds_constraints = first_step["type"] not in _WITHOUT_OWN_SCHEMA
        return bool(is_changed) and holds_constraints and not self._is_converted

    def chain_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        """Describe a chain: a string's constraints after a validator are steps of their own."""
        first, *checks = schema["steps"]
        owner = getattr(first.get("function", {}).get("function"), "__self__", None)
        if any(each.__module__.startswith("pydantic.v1") for each in getattr(owner, "__mro__", ())):
            raise UnsupportedError(
                f"{owner!r} is a model of pydantic v1", hint="derive it from pydantic.BaseModel"
            )
        if first["type"] == "any" and [check.get("cls") for check in checks] == [Hashable]:
            return _hashable()
        more = self._checks.chain(first, checks)
        return (
            more
            if HIDDEN_CHECK in more
            else {"allOf": [*map(self.generate_inner, schema["steps"]), more]}
        )

    # Collections.

    def tuple_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        count = len(schema["items_schema"])
        if schema.get("variadic_item_index", count) < count - 1:
            return refused("the items after a tuple's repeated one")
        counts = {"minItems": schema.get("min_length"), "maxItems": schema.get("max_length")}
        bare = {key: value for key, value in schema.items() if key not in core.LENGTHS}
        lengths = {key: count for key, count in counts.items() if count is not None}
        return both(super().tuple_schema(bare), lengths)  # type: ignore[arg-type]

    def set_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        """Describe a set. pydantic drops repeats, so they matter only to a minimum length."""
        described = super().set_schema(schema)
        item = schema.get("items_schema", {"type": "any"})
        if self._core.kinds(item) == {"any"}:
            described["items"] = both(described["items"], _hashable())
        elif not self._is_converted and not self._core.is_hashable(item):
            return refused("that the items of a set are hashable, as only frozen models are")
        elif not self._types_of(described["items"]) <= _SCALAR_TYPES:
            del described["uniqueItems"]
        return described | self._checks.distinctness(schema, item)

    frozenset_schema = set_schema

    def _mapping_checks(self, schema: CoreSchema) -> JsonSchemaValue:
        key = schema.get("keys_schema", {"type": "any"})
        keys = self._keys(key)
        names = {} if keys in ({}, {"type": "string"}) else {"propertyNames": keys}
        return names | self._checks.distinctness(schema, key)

    def _keys(self, schema: CoreSchema) -> JsonSchemaValue:
        """Describe a dict's keys: strings, from which pydantic parses a number or a boolean."""
        described = self.generate_inner(schema)
        leaves = list(self._core.leaves(schema))
        kinds = {leaf["type"] for leaf in leaves}
        if kinds == {"bool"}:
            return {"enum": ["true", "false"]}
        if kinds in ({"enum"}, {"literal"}) and len(leaves) == 1:
            values = _listed_values(leaves[0])
            names = [value if isinstance(value, str) else json.dumps(value) for value in values]
            if names != values:
                texts = {json.dumps({name: 0}): name for name in names}
                mapping = {"type": "dict", "keys_schema": leaves[0]}
                readable = [texts[text] for text in _valid_texts(mapping, texts)]
                return {"enum": readable} if readable else refused("keys that are not strings")
        if schema["type"] in ("int", "float") and "allOf" not in described:
            return {NUMBER_TEXT: described}
        if not self._types_of(described) & {"string", None}:
            return refused("keys that are not strings")
        return described

    def _types_of(self, described: JsonSchemaValue) -> set[str | None]:
        """List a description's types, with None for a branch that names none or is unfinished."""
        if (name := self.json_to_defs_refs.get(described.get("$ref", ""))) is not None:
            target = self.definitions.get(name, {})
            return {target.get("allOf", [target])[0].get("type")}
        branches = described.get("anyOf") or described.get("allOf", [])[:1]
        if "type" in described or not branches:
            return {str(described["type"]) if "type" in described else None}
        return set().union(*map(self._types_of, branches))

    # Objects.

    def tagged_union_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        """Describe a tagged union.

        The tag picks the branch, so it must be there even if it has a default.
        """
        described = super().tagged_union_schema(schema)
        union: JsonSchemaValue = {"anyOf": described["oneOf"]}
        if callable(schema["discriminator"]):
            return union
        if "discriminator" not in described:
            return union | refused("a tag that the branches name differently")
        return union | {"required": [described["discriminator"]["propertyName"]]}

    def _named_required_fields_schema(self, named_required_fields: Any) -> JsonSchemaValue:
        """Describe a model's fields.

        pydantic's own method loses a field that is nested, skipped, or shares its key.
        """
        config = self._config
        fields = []
        unused_keys = set[str]()
        by_name = config.config_dict.get("validate_by_name") or config.populate_by_name
        for name, is_required, field in named_required_fields:
            alias = field.get("validation_alias")
            by_alias = alias and config.config_dict.get("validate_by_alias", True)
            paths = alias_paths(alias if by_alias else name)
            unused_keys.update([name] if by_name else [], (str(path[0]) for path in paths))
            try:
                described = self.generate_inner(field) if field.get("init", True) else None
            except PydanticOmit:
                is_missed = is_required and not self._is_converted
                described = refused("a required field that it skips") if is_missed else None
            if described is not None:
                fields.append(Field(min(paths, key=len), described, is_required))
        return describe_fields(fields, unused_keys)

    def model_fields_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        described = super().model_fields_schema(schema)
        if "extras_keys_schema" in schema:
            extras = self._keys(schema["extras_keys_schema"])
            described["propertyNames"] = {"anyOf": [{"enum": [*described["properties"]]}, extras]}
        return described

    def kw_arguments_schema(self, arguments: Any, var_kwargs_schema: Any) -> JsonSchemaValue:
        fields = []
        for argument in arguments:
            path = min(alias_paths(argument.get("alias") or argument["name"]), key=len)
            is_required = argument["schema"]["type"] != "default"
            fields.append(Field(path, self.generate_inner(argument["schema"]), is_required))
        others = self.generate_inner(var_kwargs_schema) if var_kwargs_schema else False
        extras = {} if others == {} else {"additionalProperties": others}
        return describe_fields(fields, set()) | extras

    def arguments_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        if schema.get("var_kwargs_mode") != "unpacked-typed-dict":
            return super().arguments_schema(schema)
        without_others: CoreSchema = {**schema, "var_kwargs_schema": None}
        named = super().arguments_schema(without_others)
        unpacked = self.resolve_ref_schema(self.generate_inner(schema["var_kwargs_schema"]))
        if named.get("type") != "object":
            return refused("positional arguments beside unpacked ones")
        properties = named["properties"] | unpacked["properties"]
        required = named.get("required", []) + unpacked.get("required", [])
        return named | {"properties": properties, "required": required}


def _pydantics_own(schema: CoreSchema, key: str) -> list[Any]:
    """The describing functions under a key of the metadata that belong to pydantic's own types."""
    functions = schema.get("metadata", {}).get(key, ())
    return [each for each in functions if _OWN_MODULES.match(getattr(each, "__module__", ""))]


def _checked_by_function(described: JsonSchemaValue, function: str | None) -> JsonSchemaValue:
    """Describe a type that pydantic checks with a function.

    pydantic's types that have a validator of their own are known by their formats.
    """
    name = described.get("format")
    if function and function.startswith("Encoded"):
        encoded = strings.describe_encoded(name, is_text=function.startswith("EncodedStr"))
        is_bare = described.keys() <= {"type", "format", "title", "description"}
        return encoded if encoded and is_bare else refused("this encoding, or its length")
    if known := strings.by_format().get(name or function or ""):
        return both({key: value for key, value in described.items() if key != "format"}, known)
    if function or name not in _FREE_FORMATS:
        check = f"this value with its function {function}" if function else f"the format {name!r}"
        return both(described, refused(check))
    return described


def _hashable() -> JsonSchemaValue:
    return {"type": ["string", "number", "boolean", "null"]}


def _finite(keywords: JsonSchemaValue) -> JsonSchemaValue:
    """Drop the bounds that every number meets."""
    idle = {"inimum": -math.inf, "aximum": math.inf}
    return {key: value for key, value in keywords.items() if value != idle.get(key[-6:])}


def _listed_values(schema: CoreSchema) -> list[Any]:
    listed = schema.get("expected") or schema["members"]
    return [to_jsonable_python(v.value if isinstance(v, enum.Enum) else v) for v in listed]


def _valid_texts(schema: CoreSchema, texts: dict[str, Any]) -> list[str]:
    validator = SchemaValidator(schema)
    valid = []
    for text in texts:
        try:
            validator.validate_json(text)
        except ValidationError:
            continue
        valid.append(text)
    return valid

"""The schema of a Python type, from pydantic."""

from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from fastguide.errors import UnsupportedError


class _Generator(GenerateJsonSchema):
    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        """pydantic checks the keys of `dict[int, str]`, but its schema does not say so."""
        described = super().dict_schema(schema)
        keys = self.generate_inner(schema["keys_schema"]) if "keys_schema" in schema else {}
        if keys not in ({}, {"type": "string"}):
            described.setdefault("propertyNames", keys)
        return described

    def complex_schema(self, schema: core_schema.ComplexSchema) -> JsonSchemaValue:
        """Not every string is a complex number, though its schema says so."""
        return super().complex_schema(schema) | {"format": "complex"}

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        """Sorting would reorder the fields of a model that has one named `properties`."""
        return value


def describe(python_type: Any) -> Any:
    if isinstance(python_type, int | float | list | tuple | set | pydantic.BaseModel):
        raise TypeError(
            "a schema is a dict, a bool, JSON text, a Path or a type, "
            f"got an instance of {type(python_type).__name__}"
        )
    try:
        is_adapter = isinstance(python_type, pydantic.TypeAdapter)
        adapter = python_type if is_adapter else pydantic.TypeAdapter(python_type)
        return adapter.json_schema(schema_generator=_Generator)
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        cause = error.message.splitlines()[0]
        raise UnsupportedError(f"pydantic cannot describe {python_type!r}: {cause}") from error

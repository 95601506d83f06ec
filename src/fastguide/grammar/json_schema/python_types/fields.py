"""Where the fields of a model stand in its JSON. An `AliasPath` leads into objects and arrays."""

from typing import Any, NamedTuple, TypeAlias

from pydantic.json_schema import JsonSchemaValue

from fastguide.grammar.json_schema.options import HIDDEN_CHECK

Path: TypeAlias = tuple[str | int, ...]

_MAX_INDEX = 64


class Field(NamedTuple):
    path: Path
    described: JsonSchemaValue
    is_required: bool


def alias_paths(alias: Any) -> list[Path]:
    """The places that pydantic looks in, in its order."""
    if isinstance(alias, str):
        return [(alias,)]
    return [*map(tuple, alias)] if isinstance(alias[0], list) else [tuple(alias)]


def describe_fields(fields: list[Field], unused_keys: set[str]) -> JsonSchemaValue:
    """Describe the object that holds some fields.

    `unused_keys` are other names of the fields. An extra key must not take one of them.
    """
    described = _object(fields)
    described["properties"] |= dict.fromkeys(
        sorted(unused_keys - {*described["properties"]}), False
    )
    return described


def _object(fields: list[Field]) -> JsonSchemaValue:
    groups = _by_first_step(fields)
    properties = {key: _value(group) for key, group in groups.items()}
    required = [key for key, group in groups.items() if any(each.is_required for each in group)]
    return {"type": "object", "properties": properties} | (
        {"required": required} if required else {}
    )


def _array(fields: list[Field]) -> JsonSchemaValue:
    """Describe the array that holds the fields which an index names.

    It ends at the last index that is named. A negative index counts from there.
    """
    indices = [int(field.path[0]) for field in fields]
    length = max(max(indices) + 1, 0) + max(-min(indices), 0)
    if length > _MAX_INDEX:
        return {HIDDEN_CHECK: "an item this far into an array"}
    moved = [each._replace(path=(int(each.path[0]) % length, *each.path[1:])) for each in fields]
    groups = _by_first_step(moved)
    items = [_value(groups[index]) if index in groups else True for index in range(length)]
    needed = [int(field.path[0]) + 1 for field in moved if field.is_required]
    least = length if min(indices) < 0 else max(needed, default=0)
    return {"type": "array", "prefixItems": items, "minItems": least, "maxItems": length}


def _value(fields: list[Field]) -> JsonSchemaValue:
    parts = [field.described for field in fields if not field.path]
    if keyed := [field for field in fields if field.path and isinstance(field.path[0], str)]:
        parts.append(_object(keyed))
    if indexed := [field for field in fields if field.path and isinstance(field.path[0], int)]:
        parts.append(_array(indexed))
    return parts[0] if len(parts) == 1 else {"allOf": parts}


def _by_first_step(fields: list[Field]) -> dict[str | int, list[Field]]:
    groups: dict[str | int, list[Field]] = {}
    for field in fields:
        groups.setdefault(field.path[0], []).append(field._replace(path=field.path[1:]))
    return groups

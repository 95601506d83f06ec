"""Which keys keep their order under `key_order="required"`."""

from collections.abc import Collection, Mapping

from fastguide.grammar.json_schema.resolve.places import Place

_BRANCHES = ("if", "then", "else")
_LISTS_OF_BRANCHES = ("anyOf", "oneOf", "dependencies", "dependentSchemas")


def keys_in_turn(schema: Place, required: Collection[str]) -> Collection[str]:
    """Those of the keys that a schema requires which keep the order of its `properties`."""
    keywords = schema.keywords
    declared = keywords.get("properties")
    declared = declared if isinstance(declared, dict) else {}
    if _is_branch(schema):  # Any other key is an optional one of the schema around it.
        required = [key for key in required if key in declared]
    # Many serialisers sort the keys of every object, as Go's does. Only the array `required` then
    # still has `reasoning` before `answer`, so its order is admitted too.
    if "type" in keywords and declared and _is_sorted(keywords) and _is_sorted(declared):
        return _ascending(required)
    return required


def _is_branch(schema: Place) -> bool:
    if schema.parent is None or schema.parent.key == "properties":
        return False
    return schema.parent.key in _LISTS_OF_BRANCHES or schema.key in _BRANCHES


def _is_sorted(members: Mapping[str, object]) -> bool:
    return [*members] == sorted(members, key=str)


def _ascending(keys: Collection[str]) -> list[str]:
    """The keys, less each that sorts before an earlier one."""
    kept: list[str] = []
    for key in keys:
        if not kept or key > kept[-1]:
            kept.append(key)
    return kept

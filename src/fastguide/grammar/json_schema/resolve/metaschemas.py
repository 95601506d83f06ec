"""The standard metaschemas, which a `$ref` may name without supplying them."""

import functools

from fastguide.grammar.json_data import Json
from fastguide.grammar.json_schema.options import ANY_ORDER

HOST = "json-schema.org/"


@functools.cache
def metaschemas() -> dict[str, Json]:
    """By address, with either scheme. Those of draft 3 are left out, as it is not read."""
    from jsonschema_specifications import REGISTRY  # It reads them all, which few schemas need.

    documents: dict[str, Json] = {}
    for address in REGISTRY:
        contents = REGISTRY.contents(address)
        if "draft-03" not in address:
            documents[address] = {**contents, ANY_ORDER: True}
    return documents


def standard_address(address: str) -> str:
    """The address itself, unless it names a metaschema under the other scheme."""
    path = address.partition("://")[2]
    if not path.startswith(HOST):
        return address
    if path == f"{HOST}schema":  # The alias for the latest draft.
        path = f"{HOST}draft/2020-12/schema"
    return next((each for each in metaschemas() if each.endswith(f"://{path}")), address)

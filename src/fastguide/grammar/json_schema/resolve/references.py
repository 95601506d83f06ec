"""Resolving `$ref` and its dynamic kin, among the documents at hand. Nothing is ever fetched."""

import functools
import marshal
from collections.abc import Container, Hashable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urljoin

from fastguide.errors import Option, with_option
from fastguide.grammar.input.files import Json, JsonObject
from fastguide.grammar.input.hints import NearNames
from fastguide.grammar.input.work import WorkMeter, schema_meter
from fastguide.grammar.json_schema.options import ANY_ORDER
from fastguide.grammar.json_schema.resolve.keyword_names import APPLYING, NAMING
from fastguide.grammar.json_schema.resolve.places import UNDECLARED, Place, Scope, draft_of
from fastguide.lazy import cached_property

_DATA_KEYWORDS = ("enum", "const", "default", "examples")
_SINCE_2019 = (
    *("dependentRequired", "dependentSchemas", "minContains", "maxContains"),
    *("unevaluatedProperties", "unevaluatedItems"),
)
_DRAFTS: dict[str, Container[int]] = {
    **dict.fromkeys(("const", "contains", "propertyNames"), range(6, UNDECLARED + 1)),
    **dict.fromkeys(("if", "then", "else"), range(7, UNDECLARED + 1)),
    **dict.fromkeys(_SINCE_2019, range(2019, UNDECLARED + 1)),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), (2020, UNDECLARED)),
    "$recursiveRef": (2019, UNDECLARED),
    "dependencies": (4, 5, 6, 7, UNDECLARED),
}
_MAX_SUGGESTED = 2_000
_RECURSIVE_ANCHOR = ""  # `$recursiveAnchor` is a dynamic anchor with no name.
HOST = "json-schema.org/"


class _Resource(NamedTuple):
    """The innermost schema with an address of its own."""

    root: Place
    address: str
    draft: int


class _Index(NamedTuple):
    places: dict[str, Place]
    dynamic_anchors: dict[str, dict[str, Place]]  # By the address of their resource.


class Registry:
    def __init__(self, schema: Json, documents: Mapping[str, Json]) -> None:
        scope = Scope(UNDECLARED, {}, is_foreign=False)
        self.root = Place(schema, None, "", scope)
        scope.draft = scope.opposite.draft = draft_of(self.root, UNDECLARED)
        self._scopes: dict[Hashable, Scope] = {(scope.draft, frozenset(), False): scope}
        self._values = {"": schema, **documents}
        self._outer_resources: dict[Hashable, _Resource] = {}
        self._has_metaschemas = False
        self.meter = schema_meter()
        self.uses_draft_4 = self.root.scope.draft == 4

    def resolve(self, reference: Place) -> Place:
        """The target of the `$ref`, `$dynamicRef` or `$recursiveRef` at this place."""
        if not isinstance(reference.value, str):
            raise reference.invalid("expected a string")
        self.meter.charge(20 + len(reference.value) // 2)
        resource = self._resource_of(reference)
        target = None
        if reference.value == "#" or reference.value.startswith("#/"):
            # Many schemas give their parts ids, yet write pointers from the root.
            pointer = reference.value[1:]
            target = follow(resource.root, pointer) or follow(reference.ancestry()[0], pointer)
        target = target or self._find(reference, _join(resource.address, reference.value))
        if target is None:
            advice = _advice_on(reference.value, resource.root)
            raise reference.invalid(
                f"{reference.value!r} points to nothing in its document{advice}"
            )
        if reference.key != "$ref":
            target = self._outermost(reference, target)
        return self._arrive(target, reference.scope)

    def enter(self, schema: Place) -> Place:
        """A schema with an id, in the scope that it opens."""
        if "$schema" in schema.keywords or (schema.scope.draft >= 2019 and self._is_dynamic):
            return self._arrive(schema, schema.scope)
        return schema

    def keyword(self, schema: Place, name: str) -> Place | None:
        """The place of a keyword, or None if this reading ignores it.

        The author of a keyword that the draft lacks meant it, but validators ignore it. So only a
        narrow reading has it, and there is then no doubt about what it holds.
        """
        scope = schema.scope
        if name not in _DRAFTS or scope.is_foreign or scope.draft in _DRAFTS[name]:
            return schema[name]
        if scope.is_wide:
            return None
        return schema[name].within(self._scope(scope.draft, scope.anchors, is_foreign=True))

    def _scope(self, draft: int, anchors: dict[str, Place], is_foreign: bool = False) -> Scope:
        self.meter.charge(len(anchors))
        bindings = frozenset([(name, id(place.value)) for name, place in anchors.items()])
        key = (draft, bindings, is_foreign)
        if key not in self._scopes:
            self._scopes[key] = Scope(draft, anchors, is_foreign)
        return self._scopes[key]

    def _arrive(self, target: Place, origin: Scope) -> Place:
        _, address, draft = self._resource_of(target)
        self.uses_draft_4 |= draft == 4
        anchors = origin.anchors
        if draft >= 2019 and address and self._is_dynamic:
            anchors = self._index.dynamic_anchors.get(address, {}) | anchors
        scope = self._scope(draft, anchors, origin.is_foreign)
        return target.within(scope.opposite if origin.is_wide else scope)

    def _outermost(self, reference: Place, target: Place) -> Place:
        """A dynamic reference that lands on a dynamic anchor goes to the first of that name."""
        name = str(reference.value).partition("#")[2]
        if not isinstance(target.value, dict) or name not in _dynamic_anchors(target.value):
            return target
        of_root = self._index.dynamic_anchors.get(self._resource_of(self.root).address, {})
        return of_root.get(name) or reference.scope.anchors.get(name) or target

    def _find(self, reference: Place, uri: str) -> Place | None:
        address, _, fragment = uri.partition("#")
        if address not in self._index.places and HOST in address:
            address = standard_address(address)
            self._add_metaschemas()
        places = self._index.places
        if address not in places:
            supplied = Option("documents", {address: ...})
            cause = f"{reference.value!r} is another document, and nothing is fetched"
            error = reference.unsupported(cause)
            raise with_option(error, f"supply it as {supplied}", supplied)
        if fragment and not fragment.startswith("/"):
            return places.get(f"{self._resource_of(places[address]).address}#{fragment}")
        return follow(places[address], fragment)

    def _add_metaschemas(self) -> None:
        """A document of the user's with the same address comes first."""
        if self._has_metaschemas:
            return
        self._has_metaschemas = self._is_dynamic = True
        self._add_documents(self._index, metaschemas())

    def _resource_of(self, place: Place) -> _Resource:
        with_ids = []
        depth = 0
        while place.parent:
            depth += 1
            if _may_have_id(place.value):
                with_ids.append(place)
            place = place.parent
        self.meter.charge((depth >> 2) + 20 * len(with_ids))
        if (resource := self._outer_resources.get(place.key)) is None:
            resource = self._whole(place)
            resource = _descend(resource, place) if _may_have_id(place.value) else resource
            self._outer_resources[place.key] = resource
        return functools.reduce(_descend, reversed(with_ids), resource)

    def _whole(self, root: Place) -> _Resource:
        draft = self.root.scope.draft
        return _Resource(root, str(root.key), draft_of(root, draft) if root.key else draft)

    @cached_property
    def _is_dynamic(self) -> bool:
        data = marshal.dumps(self._values)  # Far quicker than a walk.
        return b"$dynamicAnchor" in data or b"$recursiveAnchor" in data

    @cached_property
    def _index(self) -> _Index:
        index = _Index({}, {})
        self._add_documents(index, self._values)
        return index

    def _add_documents(self, index: _Index, documents: Mapping[str, Json]) -> None:
        new = (name for name in documents if name not in index.places)
        roots = [Place(documents[name], None, name, self.root.scope) for name in new]
        index.places.update((str(root.key), root) for root in roots)
        # Under an unknown keyword, an id counts only if no true subschema has it.
        queue = [(root, self._whole(root)) for root in roots]
        for place, resource in queue:
            queue += _add_names(index, place, resource, self.meter)


def _may_have_id(value: Json) -> bool:
    return type(value) is dict and ("$id" in value or "id" in value)


def _id_of(value: JsonObject, draft: int) -> str | None:
    if "$ref" in value and draft <= 7:
        return None
    identifier = value.get("id" if draft == 4 else "$id")
    if identifier is None and draft == UNDECLARED:
        identifier = value.get("id")
    return identifier if isinstance(identifier, str) else None


def _descend(resource: _Resource, schema: Place) -> _Resource:
    identifier = _id_of(schema.keywords, resource.draft)
    if not identifier or identifier.startswith("#"):
        return resource
    address = _join(resource.address, identifier).partition("#")[0]
    if resource.draft == UNDECLARED and "$id" not in schema.keywords:
        return resource._replace(address=address)  # Today's validators see no resource here.
    may_switch = resource.draft >= 2019 and schema.parent is not None
    return _Resource(
        schema, address, draft_of(schema, resource.draft) if may_switch else resource.draft
    )


def _dynamic_anchors(value: JsonObject) -> list[str]:
    names = [_RECURSIVE_ANCHOR] if value.get("$recursiveAnchor") is True else []
    return [*names, name] if isinstance(name := value.get("$dynamicAnchor"), str) else names


def _add_names(
    index: _Index, place: Place, resource: _Resource, meter: WorkMeter
) -> Iterator[tuple[Place, _Resource]]:
    """Index a schema and its subschemas, and yield what stands under unknown keywords."""
    value = place.value
    meter.charge(3)
    if isinstance(value, list | tuple):
        for element in place.elements():
            yield from _add_names(index, element, resource, meter)
    if not isinstance(value, dict):
        return
    if identifier := _id_of(value, resource.draft):
        meter.charge(40 + (len(resource.address) >> 2))
        index.places.setdefault(_join(resource.address, identifier).removesuffix("#"), place)
        resource = _descend(resource, place)
    for name in (value.get("$anchor"), value.get("$dynamicAnchor")):
        if isinstance(name, str):
            index.places.setdefault(f"{resource.address}#{name}", place)
    for name in _dynamic_anchors(value):
        index.dynamic_anchors.setdefault(resource.address, {}).setdefault(name, place)
    for key, member in value.items():
        if key in NAMING and isinstance(member, dict):
            for name in member:
                yield from _add_names(index, place[key][name], resource, meter)
        elif key in APPLYING:
            yield from _add_names(index, place[key], resource, meter)
        elif isinstance(member, dict | list) and key not in _DATA_KEYWORDS:
            yield place[key], resource


def _join(base: str, reference: str) -> str:
    if reference.startswith("#"):  # urljoin drops a base such as a URN.
        return base + reference
    try:
        return urljoin(base, reference)
    except ValueError:
        return reference


def follow(place: Place, pointer: str) -> Place | None:
    for escaped in unquote(pointer).split("/")[1:]:
        key = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(place.value, dict) and key in place.value:
            place = place[key]
        elif isinstance(place.value, list | tuple) and _is_index(key, len(place.value)):
            place = place[int(key)]
        else:
            return None
    return place


def _is_index(key: str, length: int) -> bool:
    is_number = key.isdecimal() and len(key) <= len(str(length)) and key == str(int(key))
    return is_number and int(key) < length


def _advice_on(reference: str, root: Place) -> str:
    """The way out, for a pointer that leads nowhere."""
    if not reference.startswith("#/") or not isinstance(root.value, dict):
        return ""
    folder, _, name = reference[1:].rpartition("/")
    if (parent := follow(root, folder)) and isinstance(parent.value, dict):
        names = [key for key in parent.value if isinstance(key, str)][:_MAX_SUGGESTED]
        near = NearNames(names).find(name)
        return f"; did you mean {f'#{folder}/{near}'!r}?" if near else ""
    for other in ("$defs", "definitions"):
        if follow(root, f"/{other}/{name}"):
            return f"; did you mean {f'#/{other}/{name}'!r}?"
    top = reference.split("/")[1]
    if top in root.value or top not in ("components", "definitions", "$defs"):
        return ""
    whole = "its OpenAPI document" if top == "components" else "a larger document"
    return f'; if this schema was cut from {whole}, pass schema | {{"{top}": document["{top}"]}}'


@functools.cache
def metaschemas() -> dict[str, Json]:
    """Load the metaschemas by address, with either scheme. Draft 3 is not read, and is left out."""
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

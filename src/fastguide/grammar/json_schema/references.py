"""Places in a schema document, and `$ref`s between them. Nothing is ever fetched."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from fastguide.errors import GrammarError, UnsupportedError

LATEST_DRAFT = 2020
_DRAFT = re.compile(r"json-schema\.org/draft[-/](\d+)")
_DATA_KEYWORDS = ("enum", "const", "default", "examples")
_NAMING_KEYWORDS = ("properties", "patternProperties", "definitions", "$defs")


class Place:
    """A value in the document, and the way to it."""

    __slots__ = ("key", "parent", "value")

    def __init__(self, value: Any, parent: "Place | None" = None, key: str | int = "") -> None:
        self.value = value
        self.parent = parent
        self.key = key

    def __getitem__(self, key: str | int) -> "Place":
        return Place(self.value[key], self, key)

    def ancestry(self) -> list["Place"]:
        """The places from the root down to this one."""
        places = [self]
        while parent := places[-1].parent:
            places.append(parent)
        return places[::-1]

    @property
    def pointer(self) -> str:
        keys = (str(place.key) for place in self.ancestry()[1:])
        return "#" + "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)

    def invalid(self, cause: str) -> GrammarError:
        return GrammarError(f"invalid schema at {self.pointer}: {cause}")

    def unsupported(self, cause: str) -> UnsupportedError:
        return UnsupportedError(f"cannot enforce {self.pointer}: {cause}")


class Document:
    def __init__(self, value: Any) -> None:
        self.root = Place(value)
        dialect = value.get("$schema") if isinstance(value, dict) else None
        match = _DRAFT.search(dialect) if isinstance(dialect, str) else None
        self.draft = int(match[1]) if match else LATEST_DRAFT
        if self.draft < 4:
            raise self.root["$schema"].unsupported("drafts before 4 are not read; use a later one")
        self._id_keyword = "id" if self.draft == 4 else "$id"
        self._named: dict[str, Place] | None = None

    def resolve(self, reference: Place) -> Place:
        """The target of the `$ref` at this place."""
        if not isinstance(reference.value, str):
            raise reference.invalid("expected a string")
        resource, base = self._resource_of(reference)
        if reference.value == "#" or reference.value.startswith("#/"):
            # Many schemas give their parts ids, yet write pointers from the root.
            pointer = reference.value[1:]
            target = _follow(resource, pointer) or _follow(self.root, pointer)
        else:
            target = self._find(reference, _join(base, reference.value))
        if target is None:
            raise reference.invalid(f"{reference.value!r} points to nothing in this document")
        return target

    def _find(self, reference: Place, uri: str) -> Place | None:
        if self._named is None:
            self._named = {"": self.root, **dict(self._names(self.root, ""))}
        address, fragment = urldefrag(uri)
        if address not in self._named:
            raise reference.unsupported(
                f"{reference.value!r} is another document, and nothing is fetched; "
                "copy it into $defs"
            )
        if fragment and not fragment.startswith("/"):
            return self._named.get(uri)
        return _follow(self._named[address], fragment)

    def _id_of(self, value: Any) -> str | None:
        if not isinstance(value, dict) or ("$ref" in value and self.draft <= 7):
            return None
        identifier = value.get(self._id_keyword)
        return identifier if isinstance(identifier, str) else None

    def _resource_of(self, place: Place) -> tuple[Place, str]:
        """The innermost schema with an address of its own, and that address."""
        resource, base = self.root, ""
        for ancestor in place.ancestry():
            identifier = self._id_of(ancestor.value)
            if identifier and not identifier.startswith("#"):
                resource, base = ancestor, _join(base, identifier).partition("#")[0]
        return resource, base

    def _names(self, place: Place, base: str) -> Iterator[tuple[str, Place]]:
        value = place.value
        if isinstance(value, list):
            for index in range(len(value)):
                yield from self._names(place[index], base)
        elif isinstance(value, dict):
            if identifier := self._id_of(value):
                uri = _join(base, identifier)
                base = uri.partition("#")[0]
                yield uri.removesuffix("#"), place
            if isinstance(anchor := value.get("$anchor"), str):
                yield f"{base}#{anchor}", place
            for key in value:
                if key not in _DATA_KEYWORDS or place.key in _NAMING_KEYWORDS:
                    yield from self._names(place[key], base)


def _join(base: str, reference: str) -> str:
    if reference.startswith("#"):  # urljoin drops a base such as a URN.
        return base + reference
    try:
        return urljoin(base, reference)
    except ValueError:
        return reference


def _follow(place: Place, pointer: str) -> Place | None:
    for escaped in unquote(pointer).split("/")[1:]:
        key = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(place.value, dict) and key in place.value:
            place = place[key]
        elif isinstance(place.value, list) and key in map(str, range(len(place.value))):
            place = place[int(key)]
        else:
            return None
    return place

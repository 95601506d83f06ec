"""Places in a schema document, and how the schema at a place is to be read."""

import re
from collections.abc import Hashable
from typing import Any

from fastguide.errors import GrammarError, LimitError, UnsupportedError, with_context
from fastguide.grammar.input.files import Json

UNDECLARED = 2021
"""The draft of a schema that names none: the latest, and the older spellings too."""

_DRAFT = re.compile(r"json-schema\.org/draft[-/](\d+)")


class Scope:
    """What a place inherits. Equal scopes are one object.

    Validators differ on a few keywords, and some are enforced only in part. A narrow reading
    admits only values that are surely valid, and a wide one all that may be. Whatever is negated
    is read the other way, so that no doubtful value is ever written.
    """

    __slots__ = ("anchors", "draft", "is_foreign", "is_wide", "opposite")

    def __init__(
        self,
        draft: int,
        anchors: dict[str, "Place"],
        is_foreign: bool,
        opposite: "Scope | None" = None,
    ) -> None:
        self.draft = draft
        self.anchors = anchors  # The outermost dynamic anchor of each name, on the way here.
        self.is_foreign = is_foreign  # It is under a keyword that validators of the draft ignore.
        self.is_wide = opposite is not None
        self.opposite: Scope = opposite or Scope(draft, anchors, is_foreign, self)


class Place:
    """A value in a document, and the way to it. The key of a root is its document's address."""

    __slots__ = ("key", "parent", "scope", "value")

    keywords: dict[str, Any]
    """`value` again, for code that has checked that it is an object, and the keywords in it."""

    def __init__(self, value: Json, parent: "Place | None", key: str | int, scope: Scope) -> None:
        self.value = value
        self.parent = parent
        self.key = key
        self.scope = scope

    def __getitem__(self, key: str | int) -> "Place":
        return Place(self.value[key], self, key, self.scope)  # type: ignore[index]

    def within(self, scope: Scope) -> "Place":
        return Place(self.value, self.parent, self.key, scope)

    def opposite(self) -> "Place":
        return self.within(self.scope.opposite)

    @property
    def identity(self) -> Hashable:
        return id(self.value), self.scope

    def ancestry(self) -> list["Place"]:
        """The places from the root down to this one."""
        places = [self]
        while parent := places[-1].parent:
            places.append(parent)
        return places[::-1]

    @property
    def pointer(self) -> str:
        address, *keys = (str(place.key) for place in self.ancestry())
        return "/".join([address + "#", *(k.replace("~", "~0").replace("/", "~1") for k in keys)])

    def elements(self) -> list["Place"]:
        if not isinstance(self.value, list | tuple):
            raise self.invalid("expected an array")
        return [self[index] for index in range(len(self.value))]

    def members(self) -> dict[str, "Place"]:
        if not isinstance(self.value, dict) or not all(type(key) is str for key in self.value):
            raise self.invalid("expected an object")
        return {key: Place(value, self, key, self.scope) for key, value in self.value.items()}

    def invalid(self, cause: str, hint: str | None = None) -> GrammarError:
        return with_context(
            GrammarError(cause, hint=hint), f"invalid schema at {self.pointer}", self.pointer
        )

    def unsupported(self, cause: str, hint: str | None = None) -> UnsupportedError:
        return self.refusing(UnsupportedError(cause, hint=hint))

    def refusing(self, error: UnsupportedError) -> UnsupportedError:
        """The error, as the reason why this keyword cannot be enforced."""
        return with_context(error, f"cannot enforce {self.pointer}", self.pointer)

    def locate(self, error: LimitError) -> LimitError:
        """The error, with this place if it has none yet."""
        return error if error.place else with_context(error, f"at {self.pointer}", self.pointer)


Place.keywords = vars(Place)["value"]  # One slot under two names, so the type costs no time.


def draft_of(place: Place, inherited: int) -> int:
    dialect = place.value.get("$schema") if isinstance(place.value, dict) else None
    match = _DRAFT.search(dialect) if isinstance(dialect, str) else None
    if match and int(match[1]) < 4:
        raise place["$schema"].unsupported("drafts before 4 are not read", hint="use a later one")
    return int(match[1]) if match else inherited

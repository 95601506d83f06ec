"""What describes the way in which a family of models writes a tool call.

A *form* is a text, a slot, an `Either`, a `Pattern`, or a tuple of forms in a row. Parts of a text
like `<name>` may be special tokens.
"""

import enum
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeAlias

from fastguide.grammar.json_schema.styles.markup import Markup

Reasoning: TypeAlias = bool | Literal["auto"]
ThoughtState: TypeAlias = Literal["open", "closed"] | None
"""How a prompt ends: within a thought, after one, or neither."""


class Slot(enum.Enum):
    NAME = enum.auto()  # The tool's name, as it is.
    JSON_NAME = enum.auto()  # The same, as a JSON string.
    ARGUMENTS = enum.auto()


@dataclass(frozen=True, init=False)
class Either:
    options: tuple["Form", ...]

    def __init__(self, *options: "Form") -> None:
        object.__setattr__(self, "options", options)


@dataclass(frozen=True)
class Pattern:
    regex: str
    is_id: bool = False  # It is the id of its call.


Form: TypeAlias = "str | Slot | Either | Pattern | tuple[Form, ...]"


@dataclass(frozen=True)
class Thought:
    opening: str = "<think>"
    closing: str = "</think>"
    before: Form = ""
    after: Form = Pattern(r"\n{0,2}")
    empty: "Form | None" = (
        None  # What precedes `closing`, where a reply may have it with no thought.
    )
    prompt_may_open: bool = True
    usual_state: ThoughtState = None  # That of the chat template's prompt, with no options.
    is_welcome: bool = False  # A reply that may be text may also start with one, unasked.

    def state_after(self, prompt: str) -> ThoughtState:
        prompt = prompt.rstrip()
        if self.prompt_may_open and prompt.endswith(self.closing.strip()):
            return "closed"
        return "open" if self.prompt_may_open and prompt.endswith(self.opening.strip()) else None


@dataclass(frozen=True)
class Family:
    """Calls come in a block: `opening`, the calls with a `separator` between them, `closing`."""

    calls: tuple[tuple[Form, ...], ...]  # The ways to write one. With no `ARGUMENTS`, it has none.
    triggers: tuple[str, ...]  # Each block starts with one, and text holds none.
    style: str | Markup = "json"  # Of the arguments.
    sure_signs: tuple[str, ...] = ()  # If any, text that no call can follow avoids only these.
    has_both_words: bool = False  # As in `Options`.
    opening: Form = ""
    separator: "Form | None" = ""  # None if a block has only one call.
    closing: Form = ""
    lead: Form = ""  # Before a block that no text precedes.
    markers: tuple[str, ...] = ()  # A reader would misread these, so no text holds one.
    thought: Thought | None = Thought()
    text_may_precede: bool = True  # Otherwise a reply is text or calls, as its start tells.
    text_may_follow: bool = True
    before_text: Form = ""
    after_text: Form = ""  # Where no block follows.
    bridge: "Form | None" = None  # From text to a block. With None, text is free around the blocks.
    ending: Form = ""
    is_lenient: bool = False  # An integer may be written `1.0`, and text may hold a thought.
    call_id: str = "{id}"  # How its chat template wants the id that the model wrote.
    sorts_keys: bool = False  # Its chat template does, so keys may come in any order.

    def with_stops(self, stops: Collection[str]) -> "Family":
        """The family, in which a marker that ends a block may be left to the stop token it is."""

        def loosened(form: Form) -> Form:
            if isinstance(form, tuple) and form:
                return *form[:-1], loosened(form[-1])
            for stop in stops:
                if isinstance(form, str) and form.rstrip().endswith(stop):
                    cut = form.rindex(stop)
                    return form[:cut], Either(form[cut:], "")
            return form

        if self.closing:
            return replace(self, closing=loosened(self.closing))
        return replace(self, calls=tuple((*each[:-1], loosened(each[-1])) for each in self.calls))


_STORED = {each.__name__: each for each in (Family, Thought, Pattern, Markup)}


def to_data(value: Any) -> Any:
    """A family or any part of one, with none of this package's types. Pickles hold this."""
    if isinstance(value, Slot):
        return {"type": "Slot", "name": value.name}
    if isinstance(value, Either):
        return {"type": "Either", "options": to_data(value.options)}
    if (name := type(value).__name__) in _STORED:
        names = value._fields if isinstance(value, Markup) else [f.name for f in fields(value)]
        return {"type": name} | {each: to_data(getattr(value, each)) for each in names}
    return tuple(map(to_data, value)) if isinstance(value, tuple) else value


def from_data(data: Any) -> Any:
    if not isinstance(data, dict):
        return tuple(map(from_data, data)) if isinstance(data, tuple) else data
    values = {name: from_data(each) for name, each in data.items() if name != "type"}
    if data["type"] == "Slot":
        return Slot[values["name"]]
    if data["type"] == "Either":
        return Either(*values["options"])
    return _STORED[data["type"]](**values)

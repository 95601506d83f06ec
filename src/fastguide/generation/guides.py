"""From what a user asks a `Generator` for to a guide."""

import enum
import json
import os
import re
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fastguide.decoding.guide import Guide
from fastguide.decoding.guide_cache import GuideCache
from fastguide.decoding.hf.warnings import stop_ids_of
from fastguide.grammar import Grammar, sources
from fastguide.grammar.choice import literal_values
from fastguide.grammar.grammar import with_max_ignored, with_tools
from fastguide.grammar.joins import leaves
from fastguide.grammar.json_schema.options import AS_OF_NOW
from fastguide.grammar.tools.functions import for_chat_template
from fastguide.vocabulary import Vocabulary

MAX_IGNORED = 16  # A line break and a deep indent.

_made_from_now: "weakref.WeakKeyDictionary[Guide, bool]" = weakref.WeakKeyDictionary()


class Guides:
    """Keeps the guides that were used last, and with them what their drafts have learnt."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.vocabulary = vocabulary = Vocabulary.from_tokenizer(tokenizer)
        known = (each for each in stop_ids_of(model.generation_config) if each < len(vocabulary))
        self.stop_ids = sorted(known) or list(vocabulary.eos_token_ids)
        self._cache = GuideCache()

    def guide_to(self, output: object) -> Guide:
        if isinstance(output, Guide):
            return output
        key = _key(output)
        guide = self._cache.get(key, lambda: self._new_guide(output), len(repr(key)))
        if guide not in _made_from_now:
            _made_from_now[guide] = not isinstance(output, Grammar) and _depends_on_now(guide)
            return guide
        return self._new_guide(output) if _made_from_now[guide] else guide

    def _new_guide(self, output: object) -> Guide:
        return Guide(_grammar(output), self.tokenizer, eos_token_ids=self.stop_ids)

    def after(self, guide: Guide, prompt_end: str) -> Guide:
        """The guide, whose tools' reply starts within or after a thought, as the prompt has it."""
        if guide.compiler.default.language is None or guide.prefix:
            return guide
        tools = next(leaves(guide.grammar)).source
        if not isinstance(tools, sources.ToolsSource):
            return guide
        thought = tools.request.family.thought
        state = thought and thought.state_after(prompt_end)
        if thought and not state and thought.usual_state == "open":  # An option has turned it off.
            state = "closed"
        if not state:
            return guide

        def in_that_state(each: sources.ToolsSource) -> sources.ToolsSource:
            return replace(each, thought_state=state) if each is tools else each

        def make() -> Guide:
            grammar = with_tools(guide.grammar, in_that_state)
            return Guide(grammar, guide.vocabulary, eos_token_ids=guide.eos_token_ids)

        return self._cache.get((guide, state), make, 0)


class ByIdentity:
    """A key for what has no hash. It keeps that alive, so that nothing else takes its `id`."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.value is self.value


def is_one_output(output: object) -> bool:
    """A list of plain values is one output, a choice. Any other list has one for each prompt."""
    plain = str | bytes | int | float | enum.Enum | None
    return not isinstance(output, list | tuple) or all(isinstance(each, plain) for each in output)


def _key(output: object) -> Any:
    """A key for an output. That of a dict, a list or a file is its content, which may change."""
    if isinstance(output, os.PathLike):
        with open(output, "rb") as file:
            return output, file.read()
    if isinstance(output, list | tuple | set | frozenset):
        return tuple((type(each), repr(each)) for each in output)
    if isinstance(output, Mapping):
        return json.dumps(dict(output), default=repr)
    # Unions and Literals are equal whatever their order is, and so are 1 and True.
    return (output, repr(output)) if _can_hash(output) else ByIdentity(output)


def _can_hash(output: object) -> bool:
    try:
        hash(output)
    except TypeError:  # An annotation with metadata that has no hash.
        return False
    return True


def _grammar(output: Any) -> Grammar:
    if isinstance(output, Grammar):
        return with_max_ignored(output, MAX_IGNORED)
    if output is str:
        return Grammar.text()
    if isinstance(output, re.Pattern):
        return Grammar.regex(output)
    if isinstance(output, str) and not output.lstrip().startswith("{"):
        raise TypeError(
            "a str as the output is the text of a JSON Schema; for a regex pass re.compile(...), "
            "for choices a list, and for a file its Path. The prompt comes first"
        )
    values = literal_values(output)
    if isinstance(output, list | tuple | set | frozenset) or (
        values and all(map(_is_word, values))
    ):
        return Grammar.choice(output)
    return Grammar.json(output, extra_keys=False if _is_schema(output) else None)


def _depends_on_now(guide: Guide) -> bool:
    source = guide.grammar.source
    return isinstance(source, sources.JsonSource) and AS_OF_NOW in json.dumps(source.schema)


def _is_schema(output: object) -> bool:
    return isinstance(output, Mapping | str | bytes | os.PathLike)


def _is_word(value: object) -> bool:
    return isinstance(value.value if isinstance(value, enum.Enum) else value, str)


def tools_of(grammar: Grammar) -> list[dict[str, Any]]:
    """The definitions to give the chat template."""
    origins = [
        part.origin for part in leaves(grammar) if isinstance(part.source, sources.ToolsSource)
    ]
    given: list[Any] = [origin.get() for origin in origins if origin]
    by_name = {
        each["function"]["name"]: each for tools in given for each in for_chat_template(tools)
    }
    return list(by_name.values())

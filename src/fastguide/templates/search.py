"""Finding the family that agrees with a chat template."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from fastguide.caches import memoize
from fastguide.errors import GrammarError
from fastguide.grammar.tools.families import FAMILIES
from fastguide.grammar.tools.forms import Family
from fastguide.templates.arguments import styles_of
from fastguide.templates.checking import check
from fastguide.templates.derivation import Derivation, MismatchError
from fastguide.templates.probes import NAMES, Template, Turn
from fastguide.templates.turns import ONE_CALL, Turns

# These models write more kinds of call than their templates do, so the named format is tried first.
_RICHER = {"<|channel|>commentary": "harmony", '", "parameters": ': "llama3"}
# For a template that writes no call, but shows one in its instructions.
_SHOWN = {"<tool_call>": "hermes", "[func_name1(": "pythonic"}
_WAY_OUT = f"name one of {', '.join(sorted(FAMILIES))}"


@dataclass(frozen=True)
class _Renderer:
    """Tokenizers with the same template and stop token have the same family."""

    source: str
    stop: str | None
    tokenizer: list[Any] = field(compare=False)  # Emptied after use, so that no cache keeps it.


def family_of(tokenizer: Any, is_needed: bool) -> Family | str | None:
    """The format of the calls that a tokenizer's template writes, or None if it has no calls.

    Raises:
        GrammarError: No format agrees with its calls, or it has none though one `is_needed`.
    """
    source = getattr(tokenizer, "chat_template", None)
    if not source or not hasattr(tokenizer, "apply_chat_template"):
        if is_needed:
            raise GrammarError(
                'format="auto" needs a tokenizer with a chat template', hint=_WAY_OUT
            )
        return None
    stop = getattr(getattr(tokenizer, "tokenizer", tokenizer), "eos_token", None)
    family = _find(_Renderer(str(source), stop, [tokenizer]))
    if family is None and is_needed:
        raise GrammarError('format="auto" finds no tool calls in the chat template', hint=_WAY_OUT)
    return family


def sample_call(tokenizer: Any, name: str) -> str | None:
    """A turn in which a tokenizer's template calls a tool of this name, if it writes calls."""
    template = Template(tokenizer)
    if not template.writes_calls:
        return None
    turn = Turns(template, str(tokenizer.chat_template)).answer(Turn(calls=ONE_CALL))
    return (turn or "").replace(NAMES[0], name)


@memoize(maxsize=16)
def _find(renderer: _Renderer) -> Family | str | None:
    template = Template(renderer.tokenizer.pop())
    if not template.writes_calls:
        prompt = template.whole_prompt()
        return next((name for shown, name in _SHOWN.items() if shown in prompt), None)
    turns = Turns(template, renderer.source)
    reason = f"it writes {turns.answer(Turn(calls=ONE_CALL))!r}, in no known style of arguments"
    for style in styles_of(lambda each: turns.answer(Turn(calls=[(NAMES[0], each)])) or ""):
        try:
            derivation = Derivation(template, turns, style, renderer.stop)
            return _first_that_agrees(_candidates(derivation, turns), turns, derivation)
        except MismatchError as error:
            reason = str(error)
    raise GrammarError(
        f"the chat template's tool calls cannot be followed: {reason}", hint=_WAY_OUT
    )


def _candidates(derivation: Derivation, turns: Turns) -> Iterator[Family]:
    derived = derivation.family()
    render = turns.answer(Turn(calls=ONE_CALL)) or ""
    for name in (name for clue, name in _RICHER.items() if clue in render):
        named = FAMILIES[name]
        thought = replace(named.thought, is_welcome=True) if named.thought else derived.thought
        yield replace(named, thought=thought)
    yield derived


def _first_that_agrees(families: Iterator[Family], turns: Turns, derivation: Derivation) -> Family:
    *others, last = families
    for family in others:
        try:
            check(family, turns, derivation)
        except MismatchError:
            continue
        return family
    check(last, turns, derivation)
    return last

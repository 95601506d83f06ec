"""A reply with tool calls, from the description of its family."""

import dataclasses
import re
from typing import NamedTuple

from fastguide.caches import memoize
from fastguide.errors import GrammarError, UnsupportedError
from fastguide.grammar import free_text, json_schema
from fastguide.grammar.cfg import lark
from fastguide.grammar.cfg.source import read_text
from fastguide.grammar.input.files import Json
from fastguide.grammar.input.size import check_size
from fastguide.grammar.json_schema import Options, syntax
from fastguide.grammar.json_schema.normalise.algebra import Algebra
from fastguide.grammar.json_schema.normalise.normaliser import Normaliser
from fastguide.grammar.json_schema.resolve.references import Registry
from fastguide.grammar.json_schema.styles import embedded, spelling_of
from fastguide.grammar.json_schema.styles.braces import is_python_name
from fastguide.grammar.markers import avoiding, with_special_tokens
from fastguide.grammar.regex import python
from fastguide.grammar.tools.definitions import INPUT, Tool, within
from fastguide.grammar.tools.families import FAMILIES
from fastguide.grammar.tools.forms import (
    Either,
    Family,
    Form,
    Pattern,
    Reasoning,
    Slot,
    ThoughtState,
)
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

AUTO = "auto"
_BARE_NAME = re.compile(r"""[^\s<>"{}\[\]]+""")


class Thinking(NamedTuple):
    """How a reply may start."""

    opens: bool = False  # With a thought of its own.
    goes_on: bool = False  # Within a thought that the prompt has opened.
    skips: bool = True  # With its answer.


class Request(NamedTuple):
    """What is asked of a reply."""

    tools: list[Tool]
    family: Family
    mode: str
    parallel: bool
    reasoning: Reasoning
    thought_state: ThoughtState

    @property
    def thinking(self) -> Thinking:
        thought = self.family.thought
        if thought is None or self.thought_state == "closed":
            return Thinking()
        if self.thought_state == "open":
            return Thinking(opens=True, goes_on=True, skips=False)
        is_welcome = thought.is_welcome and self.mode in ("auto", "none")
        may_think = bool(self.reasoning) or is_welcome
        must_think = self.reasoning is True and thought.prompt_may_open
        may_be_open = thought.is_welcome and thought.prompt_may_open and bool(self.reasoning)
        return Thinking(
            opens=may_think,
            goes_on=must_think or may_be_open or thought.usual_state == "open",
            skips=not must_think or thought.usual_state == "closed",
        )

    @property
    def barred(self) -> frozenset[str]:
        """What the text of an answer cannot hold."""
        family = self.family
        barred = set(family.markers)
        if family.text_may_precede:
            barred.update(family.triggers if self.tools else family.sure_signs or family.triggers)
        if family.thought and (self.reasoning or self.thought_state or not family.is_lenient):
            barred |= {family.thought.opening, family.thought.closing}
        return frozenset(barred)


def family_named(format: str | Family | None) -> Family:
    """Until a guide reads the format from a chat template, it is Hermes'."""
    if isinstance(format, Family):
        return format
    if (family := FAMILIES.get("hermes" if format in (None, AUTO) else str(format))) is None:
        raise ValueError(f"format must be one of {[AUTO, *sorted(FAMILIES)]}, got {format!r}")
    return family


def lower(request: Request, options: Options) -> tuple[Expression, tuple[str, ...]]:
    """A reply, and what it leaves unenforced."""
    family = request.family
    options = dataclasses.replace(
        options,
        style=family.style,
        has_both_words=family.has_both_words,
        allows_point=family.is_lenient,
        key_order="any" if family.sorts_keys else options.key_order,
    )
    arguments, unenforced = _arguments(request.tools, options)
    calls = []
    for form in family.calls:
        names = arguments if Slot.ARGUMENTS in form else _needing_nothing(request.tools, options)
        calls.append(_call(form, names, family))
    reply = _Reply(request, ex.union(*calls))
    answer = reply.only_calls() if request.mode in ("required", "named") else reply.text_and_calls()
    return ex.concat(reply.thought(), answer, _form(family.ending)), unenforced


def _arguments(
    tools: list[Tool], options: Options
) -> tuple[dict[str, Expression], tuple[str, ...]]:
    by_origin = [options, dataclasses.replace(options, is_python_type=True)]
    arguments = {}
    unenforced = []
    for name, schema, is_python_type in tools:
        try:
            if isinstance(schema, tuple):
                arguments[name] = lower_custom(*map(str, schema), options=options)
                continue
            arguments[name], pointers = json_schema.lower_schema(schema, by_origin[is_python_type])
            if arguments[name] is ex.NOTHING:
                raise json_schema.explain_unsatisfiable(schema, by_origin[is_python_type])
        except GrammarError as error:
            raise within(name, error) from None
        unenforced += [name + pointer for pointer in pointers]
    return arguments, tuple(unenforced)


def _needing_nothing(tools: list[Tool], options: Options) -> dict[str, Expression]:
    """The tools that may be called with no arguments."""
    return {
        name: ex.BLANK
        for name, schema, _ in tools
        if isinstance(schema, dict) and _admits_no_arguments(schema, options)
    }


def _admits_no_arguments(schema: Json, options: Options) -> bool:
    registry = Registry(schema, {})
    return Algebra(Normaliser(registry, options)).validator.is_valid({}, (registry.root,))


def _call(form: tuple[Form, ...], arguments: dict[str, Expression], family: Family) -> Expression:
    """What comes before the first slot, and after the last, is shared by all the tools."""

    def filled(part: Form, name: str) -> Expression:
        if part is Slot.ARGUMENTS:
            return arguments[name]
        return ex.literal(_spelled(name, part, family)) if isinstance(part, Slot) else _form(part)

    slots = [index for index, part in enumerate(form) if isinstance(part, Slot)]
    own = form[slots[0] : slots[-1] + 1]
    named = [ex.concat(*[filled(part, name) for part in own]) for name in arguments]
    return ex.concat(_form(form[: slots[0]]), ex.union(*named), _form(form[slots[-1] + 1 :]))


def _spelled(name: str, slot: Form, family: Family) -> str:
    if slot is Slot.JSON_NAME:
        return syntax.spell(name)
    if family.style == "pythonic":
        is_writable = all(map(is_python_name, name.split(".")))
    else:
        is_writable = family.is_lenient or bool(_BARE_NAME.fullmatch(name))
    if not is_writable:
        raise UnsupportedError(
            f"this format cannot write {name!r} as a tool's name", hint="rename it"
        )
    return name


@memoize(maxsize=512)
def _form(form: Form) -> Expression:
    if isinstance(form, str):
        return with_special_tokens(form)
    if isinstance(form, Either):
        return ex.union(*map(_form, form.options))
    if isinstance(form, Pattern):
        return ex.text(python.lower(form.regex, 0))
    assert isinstance(form, tuple)
    return ex.concat(*map(_form, form))


class _Reply:
    def __init__(self, request: Request, call: Expression) -> None:
        self._request = request
        self._family = request.family
        self._call = call
        self._barred = request.barred
        may_be_several = request.mode != "named" and request.family.separator is not None
        self._parallel = request.parallel and may_be_several

    def thought(self) -> Expression:
        if (thought := self._family.thought) is None:
            return ex.BLANK
        thinking = self._request.thinking
        closing = _form((thought.closing, thought.after))
        any_thought = free_text.without([thought.closing], None, thought.closing)
        options = [ex.BLANK] if thinking.skips else []
        if thinking.skips and thought.empty is not None:
            options.append(ex.concat(_form(thought.empty), closing))
        if thinking.opens:
            opening = _form((thought.before, thought.opening))
            options.append(ex.concat(opening, any_thought, closing))
        if thinking.goes_on:
            # If the reply may also be an answer, then what starts a call has to be one.
            barred = self._barred | {thought.closing}
            guarded = free_text.without(barred, None, thought.closing)
            options.append(ex.concat(guarded if thinking.skips else any_thought, closing))
        return ex.union(*options)

    def only_calls(self) -> Expression:
        return ex.concat(_form(self._family.lead), self._block(self._parallel))

    def text_and_calls(self) -> Expression:
        family = self._family
        if family.bridge is not None:
            text = ex.concat(_form(family.before_text), free_text.without(self._barred))
            then_calls = ex.concat(_form(family.bridge), self._block(self._parallel))
            rest = ex.union(_form(family.after_text), then_calls)
            return ex.union(ex.concat(text, rest), self.only_calls())
        if not family.text_may_precede:
            starts = ex.concat(ex.words(family.triggers), ex.ANY_TEXT)
            text = ex.intersection(avoiding(self._barred), ex.complement(starts))
            return ex.union(ex.text(text), self.only_calls())
        if not self._request.tools:
            return free_text.without(self._barred)
        loops = self._parallel and family.text_may_follow
        # Where text may follow each call, it serves as a separator that is only space.
        is_text_enough = loops and not family.closing and _is_space(family.separator)
        block = self._block(self._parallel and not is_text_enough)
        return free_text.dispatch({family.triggers[0]: block}, self._barred, loops)

    def _block(self, has_several: bool) -> Expression:
        family = self._family
        calls = self._call
        if has_several:
            calls = ex.concat(calls, ex.repeat(ex.concat(_form(family.separator), calls)))
        return ex.concat(_form(family.opening), calls, _form(family.closing))


def _is_space(form: "Form | None") -> bool:
    if isinstance(form, Either | tuple):
        return all(map(_is_space, form.options if isinstance(form, Either) else form))
    return isinstance(form, str) and not form.strip()


def lower_custom(syntax: str, definition: str, *, options: Options) -> Expression:
    """The arguments of a call."""
    spelling = spelling_of(options)
    style = spelling.members or spelling.values
    if syntax == "regex":
        check_size(len(definition), "regex")
        value = style.string(python.lower(definition, 0))
    else:
        value = embedded(lark.lower(read_text(definition), "start", {}), style)
    return (spelling.arguments or style).in_order({INPUT: value}, {INPUT})

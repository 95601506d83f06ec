"""A reply with tool calls, from the description of its family."""

import dataclasses
import re
from typing import Literal, TypeAlias

from fastguide.caches import memoize
from fastguide.errors import GrammarError, UnsupportedError, warn
from fastguide.grammar import free_text, json_schema
from fastguide.grammar.cfg import lark
from fastguide.grammar.cfg.source import read_text
from fastguide.grammar.input.size import check_size
from fastguide.grammar.json_schema import Options, syntax
from fastguide.grammar.json_schema.styles import embedded, spelling_of
from fastguide.grammar.json_schema.styles.braces import is_python_name
from fastguide.grammar.markers import avoiding, with_special_tokens
from fastguide.grammar.regex import python
from fastguide.grammar.tools.definitions import INPUT, Tool, within
from fastguide.grammar.tools.families import FAMILIES, Either, Family, Form, Pattern, Slot
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

Reasoning: TypeAlias = bool | Literal["auto"]

AUTO = "auto"
_BARE_NAME = re.compile(r"""[^\s<>"{}\[\]]+""")


def lower(
    tools: list[Tool],
    format: str,
    mode: str,
    parallel: bool,
    reasoning: Reasoning,
    options: json_schema.Options,
) -> tuple[Expression, tuple[str, ...]]:
    """A reply, and what it leaves unenforced. Until a guide picks the format, it is Hermes'."""
    if (family := FAMILIES.get("hermes" if format == AUTO else format)) is None:
        raise ValueError(f"format must be one of {[AUTO, *sorted(FAMILIES)]}, got {format!r}")
    if reasoning and family.thought is None:
        warn(f"reasoning has no effect: models of the format {format!r} have no way to think")
    arguments, unenforced = _arguments(tools, family, options)
    call = ex.union(*[_call(form, arguments, family) for form in family.calls])
    reply = _Reply(family, call, parallel and mode != "named", reasoning)
    answer = reply.only_calls() if mode in ("required", "named") else reply.text_and_calls()
    return ex.concat(reply.thought(), answer, _form(family.ending)), unenforced


def _arguments(
    tools: list[Tool], family: Family, options: json_schema.Options
) -> tuple[dict[str, Expression], tuple[str, ...]]:
    options = dataclasses.replace(
        options,
        style=family.style,
        excludes=family.markers,
        allows_point=family.is_lenient,
        key_order="any" if family.sorts_keys else options.key_order,
    )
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


def _call(form: tuple[Form, ...], arguments: dict[str, Expression], family: Family) -> Expression:
    """What comes before the name, and after the arguments, is shared by all the tools."""
    first, last = (index for index, part in enumerate(form) if isinstance(part, Slot))
    between = _form(form[first + 1 : last])
    named = [
        ex.concat(ex.literal(_spelled(name, form[first], family)), between, each)
        for name, each in arguments.items()
    ]
    return ex.concat(_form(form[:first]), ex.union(*named), _form(form[last + 1 :]))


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
    def __init__(
        self, family: Family, call: Expression, parallel: bool, reasoning: Reasoning
    ) -> None:
        self.family = family
        self.call = call
        self.parallel = parallel
        self.reasoning = reasoning
        self.barred = set(family.markers)
        if family.thought and (reasoning or not family.is_lenient):
            self.barred |= {family.thought.opening, family.thought.closing}

    def thought(self) -> Expression:
        if (thought := self.family.thought) is None:
            return ex.BLANK
        opening = _form(thought.opening)
        closing = _form((thought.closing, thought.after))
        skipped = ex.BLANK
        if thought.may_close_at_once:
            skipped = ex.optional(ex.concat(_form(Either("", "\n")), closing))
        if not self.reasoning:
            return skipped
        rest = ex.concat(free_text.without(self.barred, None, thought.closing), closing)
        if self.reasoning is True and thought.prompt_may_open:
            return ex.concat(ex.optional(opening), rest)
        return ex.union(ex.concat(opening, rest), skipped)

    def only_calls(self) -> Expression:
        family = self.family
        no_text = (family.before_text, family.after_text) if family.text_may_precede else ""
        return ex.concat(_form((no_text, family.lead)), self._block(self.parallel))

    def text_and_calls(self) -> Expression:
        family = self.family
        before = _form(family.before_text)
        after = _form(family.after_text)
        if not family.text_may_precede:
            starts = ex.concat(ex.words(family.triggers), ex.ANY_TEXT)
            text = ex.intersection(avoiding(frozenset(self.barred)), ex.complement(starts))
            return ex.union(ex.concat(before, ex.text(text), after), self.only_calls())
        barred = {*self.barred, *family.triggers}
        if family.after_text:
            text = ex.concat(before, free_text.without(barred), after)
            return ex.concat(text, ex.optional(self._block(self.parallel)))
        loops = self.parallel and family.text_may_follow
        # Where text may follow each call, it serves as the separator.
        block = self._block(self.parallel and not (loops and not family.closing))
        return free_text.dispatch({family.triggers[0]: block}, barred, loops)

    def _block(self, has_several: bool) -> Expression:
        family = self.family
        calls = self.call
        if has_several:
            calls = ex.concat(calls, ex.repeat(ex.concat(_form(family.separator), calls)))
        return ex.concat(_form(family.opening), calls, _form(family.closing))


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

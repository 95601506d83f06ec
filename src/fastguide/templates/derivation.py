"""From the renders of probe turns to a `Family`."""

import re
from dataclasses import replace

from fastguide.grammar.tools.forms import Either, Family, Form, Pattern, Slot
from fastguide.templates.arguments import Style, span_of
from fastguide.templates.pieces import (
    ARGUMENTS,
    ID,
    INDEX,
    MARKER,
    NAME,
    PLACEHOLDERS,
    common_end,
    common_start,
    first_word,
    outer_space,
    pieces_of,
)
from fastguide.templates.probes import IDS, KEY, LATER_KEY, NAMES, TEXT, VALUE, Template, Turn
from fastguide.templates.turns import ONE_CALL, Turns

_FIRST_SLOT = re.compile(f"[{NAME}{ARGUMENTS}]")
_FORM_PART = re.compile(f'("{NAME}"|[{PLACEHOLDERS}])')
_MOST_ENDING_MARKERS = 4
_SHORTEST_TRIGGER = 4  # Text could not do without a shorter one, such as "[".


class MismatchError(Exception):
    """The renders cannot be read in this way. Its message says why."""


class Derivation:
    """Works on *skeletons*: renders in which placeholders stand for names, arguments and ids."""

    def __init__(self, template: Template, turns: Turns, style: Style, stop: str | None) -> None:
        self._template = template
        self._turns = turns
        self._style = style
        self._stop = stop
        self._before_index: set[str] = set()
        one = self._skeleton(Turn(calls=ONE_CALL))
        if one is None or ARGUMENTS not in one:
            raise MismatchError("its arguments cannot be found")
        self._between = self._find_what_is_between_calls(one)
        self._head, self._call, tail = _split(self._with_indices(one))
        self._before_text, _, self.text_end = (turns.answer(Turn(TEXT)) or "").partition(TEXT)
        self.calls_end = self._find_calls_end(tail)
        self._tail = tail.removesuffix(self.calls_end).rstrip()

    def family(self) -> Family:
        lead, head, before_text, bridge = self._around_text()
        call_head, call_tail, separator = head, self._tail, None
        if self._between is not None:
            call_head = common_end(head, self._between)
            rest = self._between.removesuffix(call_head)
            call_tail = common_start(rest, self._tail)
            separator = _loose(rest.removeprefix(call_tail))
        opening, closing = head.removesuffix(call_head), self._tail.removeprefix(call_tail)
        call = call_head + self._call + call_tail
        trigger = first_word(re.split(f"[{PLACEHOLDERS}]", head)[0])
        is_framed = bool(self._before_text.strip() or bridge.strip() or lead.strip())
        if not (trigger or is_framed):
            raise MismatchError("nothing marks the start of a call")
        is_distinct = len(trigger) >= _SHORTEST_TRIGGER or bool(MARKER.match(trigger))
        frames = (bridge, self.text_end, self.calls_end)
        markers = {*MARKER.findall(f"{opening} {call} {closing}"), *map(first_word, frames)}
        family = Family(
            calls=(self._form(call), *self._without_arguments(lead + opening, call, closing)),
            triggers=(trigger,) if is_distinct or not is_framed else (),
            style=self._style,
            has_both_words=True,
            opening=self._form(opening) if opening else "",
            separator=separator,
            closing=_loose(closing) if closing else "",
            lead=_loose(lead),
            markers=tuple(sorted(filter(None, markers))),
            thought=self._turns.thought,
            text_may_precede=is_framed or is_distinct,
            ending=self._ending(),
            call_id=self._call_id(call),
            sorts_keys=self._sorts_keys(),
        )
        if not is_framed:
            return family
        openers = Either(*map(_loose, dict.fromkeys((self._before_text, before_text))))
        # Some templates give the text a turn of its own, which a model need not do.
        bridges = _loose(bridge) if self._before_text.strip() else Either(_loose(bridge), "")
        return replace(family, before_text=openers, bridge=bridges)

    def _skeleton(self, turn: Turn) -> str | None:
        if (text := self._turns.answer(turn)) is None:
            return None
        while span := span_of(text, self._style, 0):
            text = text[: span[0]] + ARGUMENTS + text[span[1] :]
        return re.sub("|".join(IDS), ID, re.sub("|".join(NAMES), NAME, text))

    def _find_what_is_between_calls(self, one: str) -> str | None:
        """None if a turn has only one call. It also learns where the calls are numbered."""
        three = self._skeleton(Turn(calls=[(name, {KEY: VALUE}) for name in NAMES]))
        if not three or three.count(ARGUMENTS) != len(NAMES):
            return None
        _, second, third, _ = three.split(ARGUMENTS)
        numbers = (list(re.finditer(r"\d+", each)) for each in (second, third))
        for number, later in zip(*numbers, strict=False):
            if number[0] != later[0]:
                self._before_index.add(second[: number.start()][-3:])
        three, one = self._with_indices(three), self._with_indices(one)
        _, call, _ = _split(one)
        parts = three.split(call)
        if len(parts) != len(NAMES) + 1 or parts[1] != parts[2]:
            raise MismatchError("its calls are not all written alike")
        return parts[1]

    def _with_indices(self, skeleton: str) -> str:
        for before in self._before_index:
            skeleton = re.sub(rf"(?<={re.escape(before)})\d+", INDEX, skeleton)
        return skeleton

    def _find_calls_end(self, tail: str) -> str:
        """What ends the turn, and not the block. It is mostly a stop token."""
        if (end := self.text_end.strip()) and end in tail:
            return tail[tail.index(end) :]
        shared = common_end(tail, self.text_end)
        call_tail = common_start(tail, self._between or "").rstrip()
        if shared.strip():
            return common_end(shared, tail.removeprefix(call_tail))
        last = pieces_of(tail.removeprefix(call_tail).rstrip())[-1:]
        is_a_stop = last and MARKER.fullmatch(last[0]) and not last[0].startswith(("</", "[/"))
        is_a_stop = is_a_stop or last == [self._stop]
        return tail[tail.rindex(last[0]) :] if is_a_stop else outer_space(tail)[1]

    def _around_text(self) -> tuple[str, str, str, str]:
        """What leads to a block, and its own head; then what is around any text before it."""
        both = self._with_indices(self._skeleton(Turn(TEXT, ONE_CALL)) or "")
        before, has_text, after = (_split(both)[0] if ARGUMENTS in both else "").partition(TEXT)
        if not has_text:
            head = self._head.lstrip()
            return self._head.removesuffix(head), head, self._before_text, ""
        head = common_end(self._head, after).lstrip()
        return self._head.removesuffix(head), head, before, after.removesuffix(head)

    def _without_arguments(self, start: str, call: str, end: str) -> list[tuple[Form, ...]]:
        """The form of a call with no arguments, if that differs by more than their absence."""
        text = self._with_indices(self._skeleton(Turn(calls=[(NAMES[0], {})])) or "")
        text = text.removesuffix(self.calls_end).strip()
        text = text.removeprefix(start.lstrip()).removesuffix(end)
        usual = (call.replace(ARGUMENTS, empty) for empty in ("", "{}", "()"))
        if NAME not in text or _squeezed(text) in map(_squeezed, usual):
            return []
        return [self._form(text)]

    def _form(self, skeleton: str) -> tuple[Form, ...]:
        parts: list[Form] = []
        texts = _FORM_PART.split(skeleton)
        for number, text in enumerate(texts):
            if number % 2:
                parts += self._slot(text)
            elif (
                not isinstance(self._style, str)
                and ARGUMENTS in texts[max(number - 1, 0) : number + 2]
            ):
                parts.append(_loose(text))  # Line breaks come and go with the elements.
            elif text:
                parts.append(text)
        return tuple(parts)

    def _slot(self, placeholder: str) -> list[Form]:
        if placeholder == f'"{NAME}"':
            return [Slot.JSON_NAME] if self._style == "json" else ['"', Slot.NAME, '"']
        if placeholder == INDEX:
            return [Pattern("[0-9]{1,9}", is_id=True)]
        if placeholder == ID:
            longer = f"{IDS[0]}_0"
            is_free = longer in (self._template.turn(Turn(calls=ONE_CALL), [longer]) or "")
            return [Pattern("[-.:a-zA-Z0-9_]{1,64}" if is_free else "[a-zA-Z0-9]{9}", is_id=True)]
        return [Slot.NAME if placeholder == NAME else Slot.ARGUMENTS]

    def _ending(self) -> Form:
        """Any marker at the end of a turn may be the stop token, and so each is optional."""
        endings = {""}
        for end in self.text_end, self.calls_end:
            end = end.partition(self._stop)[0] if self._stop else end
            cuts = [each.end() for each in MARKER.finditer(end)][:_MOST_ENDING_MARKERS]
            endings.update(end[:cut].lstrip() for cut in cuts)
        return Pattern(r"[ \n]{0,2}"), Either(*sorted(endings))

    def _call_id(self, call: str) -> str:
        named = re.search(rf"([\w.]*){NAME}(\W){INDEX}", call)
        return f"{named[1]}{{name}}{named[2]}{{id}}" if named else "{id}"

    def _sorts_keys(self) -> bool:
        text = self._turns.answer(Turn(calls=[(NAMES[0], {LATER_KEY: VALUE, KEY: VALUE})])) or ""
        return text.find(KEY) < text.find(LATER_KEY)


def _split(skeleton: str) -> tuple[str, str, str]:
    """What comes before the first name or arguments, up to the last, and after that."""
    slots = list(_FIRST_SLOT.finditer(skeleton))
    start, end = slots[0].start(), slots[-1].end()
    return skeleton[:start], skeleton[start:end], skeleton[end:]


def _loose(text: str) -> Form:
    """A text whose outer whitespace may be left out."""
    before, after = outer_space(text) if text.strip() else (text, "")
    parts = Either("", before) if before else "", text.strip(), Either("", after) if after else ""
    return tuple(filter(None, parts))


def _squeezed(text: str) -> str:
    return "".join(text.split())

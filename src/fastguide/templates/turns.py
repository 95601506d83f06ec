"""Where an assistant's turn starts and ends in a render, and how it holds a thought."""

import re
from dataclasses import replace

from fastguide.grammar.tools.forms import Either, Pattern, Thought
from fastguide.templates.pieces import MARKER, common_end, common_start, pieces_of
from fastguide.templates.probes import KEY, NAMES, TEXT, THOUGHT, VALUE, Template, Turn

ONE_CALL = ((NAMES[0], {KEY: VALUE}),)

_THOUGHT_CLOSING = re.compile(r"([<\[])/([\w:|]*think[\w:|]*)([>\]])", re.IGNORECASE)


class Turns:
    """The renders of a template, from the start of the assistant's turn.

    That start is before any thought, which the prompt may already have opened or closed.
    """

    def __init__(self, template: Template, source: str) -> None:
        self._template = template
        self._source = source
        self._prompts = [template.prompt(each) or "" for each in (None, True, False)]
        self._start = self._find_start()
        self.thought = self._find_thought()

    def whole(self, turn: Turn) -> str | None:
        render = self._template.turn(turn)
        return None if render is None else render.removeprefix(common_start(render, self._start))

    def answer(self, turn: Turn) -> str | None:
        """A turn with no thought, less any markers that the template writes for one."""
        whole = self.whole(turn)
        opening, closing = (
            re.escape(each) for each in (self.thought.opening, self.thought.closing)
        )
        return whole and re.sub(rf"\A(?:\s*{opening})?(?:\s*{closing})?", "", whole)

    def written(self, turn: Turn) -> str | None:
        """What a model would write of a turn, after the usual prompt."""
        render = self._template.turn(turn)
        if render and self._prompts[0] and render.startswith(self._prompts[0]):
            return render.removeprefix(self._prompts[0])
        return self.whole(turn) if turn.thought else self.answer(turn)

    def _find_start(self) -> str:
        turns = Turn(TEXT), Turn(calls=ONE_CALL), Turn(TEXT, thought=THOUGHT)
        renders = [each for turn in turns if (each := self._template.turn(turn))]
        shared = common_start(*renders)
        # An option may add to the user's message instead, as with "/nothink".
        prompts = [each for each in self._prompts if common_start(each, self._prompts[0]).strip()]
        start = common_start(shared, *prompts)
        # A prompt may have a last instruction before the turn, which a history leaves out.
        last = pieces_of(shared.rstrip())[-1:]
        is_apart = not any(each.startswith(shared) or shared.startswith(each) for each in prompts)
        return shared if is_apart and last == pieces_of(self._prompts[0].rstrip())[-1:] else start

    def _find_thought(self) -> Thought:
        thought = self._rendered_thought() or self._mentioned_thought()
        states = [thought.state_after(each) for each in self._prompts]
        # A marker that also ends the user's message says nothing of a thought.
        is_in_every_prompt = all(each == self._start for each in self._prompts)
        if is_in_every_prompt and "open" not in states:
            states = [None]
        space = Pattern(r"[ \n]{0,2}")
        is_framed = thought.closing.endswith(tuple(" ="))
        return replace(
            thought,
            before=space,
            after="" if is_framed else Pattern(r"[ \n]{0,3}"),
            empty=(space, Either("", (thought.opening, space))),
            prompt_may_open=any(states),
            usual_state=states[0],
            is_welcome=True,
        )

    def _rendered_thought(self) -> Thought | None:
        """Its closing is what stands between a thought and any kind of answer."""
        bridges = []
        for turn, landmark in (Turn(TEXT), TEXT), (Turn(calls=ONE_CALL), NAMES[0]):
            before, found, rest = (self.whole(turn._replace(thought=THOUGHT)) or "").partition(
                THOUGHT
            )
            if found and landmark in rest:
                usual = (self.whole(turn) or "").partition(landmark)[0]
                bridges.append((before, rest.partition(landmark)[0], usual))
        if not bridges:
            return None
        before, bridge, usual = bridges[0]
        if bridge.strip() in usual:  # A turn without a thought has an empty one.
            closing = common_start(*(each.strip() for _, each, _ in bridges))
            closing = closing if len(bridges) > 1 or TEXT in self._shown() else self._first(closing)
        else:
            closing = bridge.rstrip().removesuffix(common_end(bridge.rstrip(), usual.strip()))
        in_the_prompt = (each.removeprefix(self._start).strip() for each in self._prompts)
        opening = before.strip() or next(filter(None, in_the_prompt), self._last_marker())
        opening = opening.removesuffix(closing.strip()).strip() or self._last_marker()
        if not (opening and closing.strip()):
            return None
        return Thought(opening, closing.strip())

    def _shown(self) -> str:
        return (self.whole(Turn(TEXT, thought=THOUGHT)) or "").partition(THOUGHT)[2]

    def _first(self, text: str) -> str:
        marker = MARKER.search(text)
        return text[: marker.end()] if marker else text

    def _last_marker(self) -> str:
        return str(["", *MARKER.findall(self._start)][-1])

    def _mentioned_thought(self) -> Thought:
        """Many templates drop a thought from the history, and only say how it is marked."""
        found = _THOUGHT_CLOSING.search(self._source)
        return Thought("".join(found.groups()), found[0]) if found else Thought()

"""The Python side of an arena. It loads a program, and grows the tables when a kernel runs out."""

import functools
from array import array
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fastguide import limits
from fastguide.automaton.arena import ANY_TEXT, EMPTY, OUT_OF_WORK, TOO_DEEP, Arena, begin, push
from fastguide.automaton.deep_calls import run_deeply
from fastguide.automaton.fields import pop_words
from fastguide.automaton.loader import Source, add_first_nodes, load
from fastguide.automaton.memory import copy_arena, grow_arena
from fastguide.automaton.nodes import pair
from fastguide.automaton.transitions import step, try_step
from fastguide.errors import LimitError
from fastguide.ir.expression import Resolved
from fastguide.ir.program import Prelude, Program
from fastguide.native import (
    FULL,
    I64,
    U8,
    Record,
    Table,
    address_of,
    entry,
    long_entry,
    record,
    words_at,
)

_WORK_PER_EXPRESSION = 64  # Only a search counts against the limit, and not mere size.


@record
class Text(Record):
    """Bytes, in a form that a kernel can take."""

    work_per_byte: I64
    data: Table[U8]

    @classmethod
    def of(cls, data: bytes) -> "Text":
        text = cls()
        text.work_per_byte = limits.WORK_PER_TOKEN
        text.store("data", np.frombuffer(data, np.uint8))
        return text


@long_entry
def read_text(arena: Arena, state: int, text: Text) -> int:
    """Read as many bytes as possible. Returns `count << 32 | state << 1 | may_end`.

    Each byte earns some work back, so the work is bounded as it is along a sequence of tokens.
    """
    begin(arena)
    count = 0
    while count < text.data.size and state != EMPTY:
        arena.work_left = min(arena.work_left + text.work_per_byte, arena.work_limit)
        successor = step(arena, state, text.data[count])
        if successor == EMPTY:
            break
        state = successor
        count += 1
    may_end = arena.nodes[state].nullable & 1
    return arena.status if arena.status else count << 32 | state << 1 | may_end


@entry
def _prepend(arena: Arena, state: int, text: Text) -> int:
    """Return the state that reads a text first, and then all that this one does."""
    begin(arena)
    base = arena.stack.size
    push(arena, 2)  # The offset of the word, and then that of its end.
    push(arena, 2 + text.data.size)
    for position in range(text.data.size):
        push(arena, text.data[position])
    state = pair(arena, pop_words(arena, base, 1), state)
    return arena.status if arena.status else state


@entry
def _list_successors(arena: Arena, state: int, address: int) -> int:
    """Write the state after each byte. Returns whether the text may end, or a negative status."""
    begin(arena)
    successors = words_at(address)
    node = arena.nodes[state]
    for byte in range(256):
        successors[byte] = try_step(arena, state, byte)
    return arena.status if arena.status else node.nullable & 1


def limit_error(status: int, work_limit: str = "WORK_PER_CALL") -> LimitError:
    """Return the error for a kernel that stopped with this status."""
    if status == TOO_DEEP:
        return LimitError(
            "the grammar is nested more deeply than limits.RECURSION_DEPTH allows",
            hint="flatten it, or split it into parts",
        )
    cost, limit = ("memory", "AUTOMATON_BYTES") if status == FULL else ("work", work_limit)
    return LimitError(
        f"the grammar needs more {cost} than limits.{limit} allows",
        hint="ambiguity, large counts, and patterns combined with lookaheads or length bounds "
        "are the usual causes",
    )


def _ids_to_try(resolved: Iterable[Resolved]) -> list[int]:
    """The id of each named token, and the first and last of each set, for searches to step by."""
    ids: set[int] = set()
    for each in resolved:
        if each is not None:
            ids.update((each[0], each[-1] - 1) if isinstance(each, tuple) else (each,))
    return list(ids)


class Progress(NamedTuple):
    """How far a text could be read."""

    length: int
    state: int
    may_end: bool


class Automaton:
    """A loaded program. It is not thread-safe: its owner locks it."""

    def __init__(self, program: Program, work: int = 0, keeps_frames: bool = False) -> None:
        source = Source()
        changed = array("B", bytes(program.length))
        source.root = program.root
        source.keeps_frames = keeps_frames
        source.borrow("code", program.code)
        source.borrow("data", program.data)
        source.borrow("changed", changed)
        origin = first_arena(program.prelude)
        source.first = origin.slots.size
        self.arena = copy_arena(origin, len(program.code), 2 * len(program.data), program.length)
        self.named = program.named
        if self.named:
            self.arena.store("named_tokens", _ids_to_try(self.named.values()))
        allowed = (work or limits.WORK_PER_LOAD) + _WORK_PER_EXPRESSION * program.length
        self.arena.work_limit = allowed
        while (start := self._run(load.run, source)) < 0:
            if start == OUT_OF_WORK:
                raise limit_error(start, "WORK_PER_LOAD")
            self.recover(start)
            self.arena.work_limit = self.arena.work_left
        self.load_work: int = allowed - self.arena.work_left
        self.arena.work_limit = limits.WORK_PER_CALL
        self.start: int = start

    @property
    def matches_nothing(self) -> bool:
        return self.start == EMPTY

    def read(self, state: int, text: bytes) -> Progress:
        """Read from `state` until the text ends or a byte is not allowed."""
        source = Text.of(text)
        while (result := self._run(read_text.run, state, source)) < 0:
            self.recover(result)
        return self.progress(result)

    def prepend(self, text: bytes, state: int) -> int:
        """The state that reads a text first, and then all that `state` does."""
        source = Text.of(text)
        while (result := self._run(_prepend.run, state, source)) < 0:
            self.recover(result)
        return result

    @staticmethod
    def progress(result: int) -> Progress:
        """Unpack the result of `read_text`."""
        return Progress(result >> 32, (result & 0xFFFFFFFF) >> 1, bool(result & 1))

    def successors(self, state: int) -> tuple[list[int], bool]:
        """The state after each byte, which is 0 for a dead end, and whether the text may end."""
        states = np.empty(256, np.int32)
        while (result := self._run(_list_successors.run, state, address_of(states))) < 0:
            self.recover(result)
        return states.tolist(), bool(result)

    def accepts(self, text: str) -> bool:
        data = text.encode(errors="surrogatepass")
        progress = self.read(self.start, data)
        return progress.may_end and progress.length == len(data)

    def recover(self, status: int, other_bytes: int = 0) -> None:
        """Make room after a kernel has stopped, or raise if room is not what it lacks."""
        if status != FULL or 2 * (self.arena.nbytes + other_bytes) > limits.AUTOMATON_BYTES:
            raise limit_error(status)
        grow_arena(self.arena)

    def _run(self, kernel: Callable[..., int], *arguments: object) -> int:
        result = kernel(self.arena, *arguments)
        if result == TOO_DEEP:
            return run_deeply(lambda: kernel(self.arena, *arguments), self.arena)
        return result


@functools.cache
def first_arena(prelude: Prelude | None) -> Arena:
    """Return the arena that new ones are copied from. It is read-only, so threads share it."""
    if prelude:
        return Automaton(prelude.program).arena
    arena = copy_arena(Arena(), nodes=ANY_TEXT + 1)
    add_first_nodes.run(arena)
    return arena

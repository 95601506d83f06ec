"""From a grammar to an FSM's tables, on the host."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastguide import limits
from fastguide.automaton.arena import EPSILON
from fastguide.automaton.automaton import Automaton
from fastguide.caches import memoize
from fastguide.errors import LimitError
from fastguide.fsm import layout, stack_depth, state_masks, states
from fastguide.fsm.counters import Counts, choose_cap
from fastguide.ir.program import Program
from fastguide.masks.engine import Engine, stops_of
from fastguide.native import I64, Record, Table, record
from fastguide.vocabulary.tables import TokenTables

Words = NDArray[np.int32]
Progress = Callable[[str, int, int], object]
"""Takes a stage's name, the states done, and the states known so far."""

_STATES_PER_CALL = 512
_QUIET_SECONDS = 0.5


class Tables(NamedTuple):
    """A finished FSM. `words` is laid out as `layout.py` says."""

    words: Words
    start: tuple[int, int, list[int], list[int]]  # The state, counter, places and saved counters.
    depth: int  # The most frames on the stack.


@record
class _Measures(Record):
    values: Table[I64]


def build(
    program: Program,
    vocabulary: TokenTables,
    stop_ids: tuple[int, ...],
    max_bytes: int,
    progress: Progress,
) -> Tables:
    """Precompute a grammar's FSM. Raise LimitError if it has none, or none within `max_bytes`."""
    load = functools.partial(Automaton, program, keeps_frames=True)
    engine = Engine(load, vocabulary, is_background=True)
    depth = _depth_of(engine.automaton)
    size_limit = _SizeLimit(min(max_bytes, 4 * (2**31 - 1)))
    cap = choose_cap.run(engine.automaton.arena, vocabulary.trie.longest_token)
    try:
        graph = _explore(engine, stop_ids, cap, size_limit, progress)
        if graph.needs_counters:
            engine = Engine(load, vocabulary, is_background=True)
            graph = _explore(engine, stop_ids, 0, size_limit, progress)
        masks = _compute_masks(engine, graph, stop_ids, size_limit, progress)
        words = _pack(graph, masks)
        size_limit.check(words.nbytes)
    except LimitError as error:
        raise LimitError(
            f"the FSM is too large: {error.cause}",
            hint='an object with ten or more optional keys needs key_order="schema". A smaller '
            'max_depth or whitespace="compact" can help, and so can dropping a length bound '
            "beside a pattern, or uniqueItems over a large enum",
        ) from None
    actions = _contents(graph, "actions", layout.ACTION_LENGTH)
    return Tables(words, _start(graph.start, actions), depth)


@contextlib.contextmanager
def progress_bar(is_shown: bool) -> Iterator[Progress]:
    """Yield a callback that shows a bar on standard error, once the work has taken a moment."""
    if not is_shown:
        yield lambda stage, done, total: None
        return
    from tqdm import tqdm

    with tqdm(delay=_QUIET_SECONDS, unit=" states", leave=False) as bar:

        def show(stage: str, done: int, total: int) -> None:
            bar.desc = f"precomputing {stage}"
            bar.total = total
            bar.update(done - bar.n)

        yield show


class _SizeLimit(NamedTuple):
    max_bytes: int

    def check(self, needed: int, states: int = 0) -> None:
        if needed > self.max_bytes:
            raise LimitError(f"it needs more than max_bytes={self.max_bytes}")
        if states > limits.FSM_STATES:
            raise LimitError(f"it has more than {limits.FSM_STATES:,} states")


def _depth_of(automaton: Automaton) -> int:
    """Return the most frames that the stack can hold, or raise if a stack cannot do the job."""
    measures = _Measures()
    measures.store("values", np.zeros(automaton.arena.nodes.size, np.int64))
    measure = stack_depth.measure_nesting.run(automaton.arena, measures.values, automaton.start)
    if measure >= stack_depth.CAPTURES:
        raise LimitError(
            "an FSM cannot remember values, as uniqueItems over an open set needs, and extra "
            'keys under key_order="any" or minProperties',
            hint="use an enum or extra_keys=False, or a matcher",
        )
    if measure >= stack_depth.RECURSIVE:
        raise LimitError(
            "the grammar can nest without limit, and an FSM's stack is bounded",
            hint="for JSON, pass max_depth, or extra_keys=False if only extra keys can nest",
        )
    return (measure >> stack_depth.FRAME_BITS) + 1


def _explore(
    engine: Engine, stop_ids: tuple[int, ...], cap: int, size_limit: _SizeLimit, progress: Progress
) -> states.Graph:
    """Find all states and moves, in batches, so that progress shows and limits stop it early."""
    graph = states.Graph()
    counts = Counts()
    counts.cap = cap
    graph.link("guide", engine.masks)
    graph.link("counts", counts)
    named = engine.automaton.arena.arrays.get("named_tokens", ())
    graph.store("named", [*stop_ids, *named])
    graph.stop_count = len(stop_ids)
    graph.columns = 256 + graph.named.size
    graph.store("nodes", [EPSILON] * layout.FIRST_STATE)
    graph.store("returns", [layout.COMPLETE])
    graph.store(
        "actions", np.zeros(layout.ACTION_LENGTH, np.int32).view(graph.table_dtypes["actions"])
    )
    graph.store("byte_classes", np.zeros(256))
    graph.resize("moves", 2 * _STATES_PER_CALL * graph.columns)
    engine.call(states.enter_start.run, graph, engine.automaton.start, growing=(graph, counts))
    while graph.explored < graph.nodes.size and not graph.needs_counters:
        engine.call(
            states.explore.run, graph, graph.explored + _STATES_PER_CALL, growing=(graph, counts)
        )
        classes = len(np.unique(graph.arrays["byte_classes"]))
        size_limit.check(4 * graph.nodes.size * (classes + layout.INFO_LENGTH), graph.nodes.size)
        progress("states", graph.explored, graph.nodes.size)
    return graph


def _compute_masks(
    engine: Engine,
    graph: states.Graph,
    stop_ids: tuple[int, ...],
    size_limit: _SizeLimit,
    progress: Progress,
) -> state_masks.StateMasks:
    """Compute each state's mask, and the verdicts on tokens that leave a frame."""
    count = graph.nodes.size
    masks = state_masks.StateMasks(info=count, rows=256 * engine.row_words)
    masks.link("graph", graph)
    masks.link("stops", stops_of(stop_ids))
    masks.store("in_frame", np.zeros(count + graph.actions.size))
    masks.store("is_closing", np.zeros(256))
    for name in ("mask_slots", "list_slots"):
        masks.attach(name, np.zeros(2 << count.bit_length(), masks.table_dtypes[name]))
    engine.call(state_masks.find_frames.run, masks)
    closing = masks.arrays["is_closing"].tobytes()
    for name, values in _suffixes(engine.vocabulary, closing).items():
        masks.store(name, values)
    verdicts = graph.returns.size * masks.suffix_starts.size
    size_limit.check(4 * verdicts)
    masks.attach("verdicts", np.empty(verdicts, np.int32))
    engine.call(state_masks.judge_suffixes.run, masks)
    while masks.info.size < count:
        end = min(masks.info.size + _STATES_PER_CALL, count)
        engine.call(state_masks.compute_masks.run, masks, end, growing=(masks,))
        size_limit.check(4 * (verdicts + masks.rows.size + masks.lists.size))
        progress("masks", end, count)
    return masks


@memoize(maxsize=16)
def _suffixes(vocabulary: TokenTables, is_closing: bytes) -> dict[str, NDArray[np.int64]]:
    """Find the tokens that go on after a byte that can end a frame, as tables of `StateMasks`."""
    spelling, starts = (vocabulary.trie.arrays[name] for name in ("spelling", "token_start"))
    positions = np.flatnonzero(np.frombuffer(is_closing, np.uint8)[spelling]) + 1
    tokens = np.searchsorted(starts, positions - 1, "right") - 1
    is_inside = positions < starts[tokens + 1]
    candidates = np.unique(tokens[is_inside])
    first_bytes = spelling[starts[candidates]]
    return {
        "suffix_starts": positions[is_inside],
        "suffix_tokens": tokens[is_inside],
        "candidates": candidates[np.argsort(first_bytes, kind="stable")],
        "candidate_ends": np.bincount(first_bytes, minlength=256).cumsum(),
    }


def _contents(owner: Record, name: str, width: int = 0) -> Words:
    """Return the used part of a record's table as int32, in rows if `width` is given."""
    words = owner.arrays.get(name, np.zeros(0, np.int32))[: getattr(owner, name).size].view(
        np.int32
    )
    return words.reshape(-1, width) if width else words


def _pack(graph: states.Graph, masks: state_masks.StateMasks) -> Words:
    """Join the tables behind a header, with one column of moves for each class of bytes."""
    byte_classes, byte_columns = np.unique(graph.arrays["byte_classes"], return_inverse=True)
    kept = [0, *byte_classes, *range(256, graph.columns)]
    moves = _contents(graph, "moves", graph.columns).take(kept, axis=1)
    moves[layout.COMPLETE :, 0] = layout.DEAD
    parts = {
        layout.MOVES: moves,
        layout.NAMED: _contents(graph, "named"),
        layout.INFO: _contents(masks, "info"),
        layout.ACTIONS: _contents(graph, "actions"),
        layout.RETURNS: _contents(graph, "returns"),
        layout.VERDICTS: _contents(masks, "verdicts"),
        layout.SUFFIX_TOKENS: _contents(masks, "suffix_tokens"),
        layout.LISTS: _contents(masks, "lists"),
        layout.MASKS: _contents(masks, "rows"),
    }
    header = np.zeros(layout.HEADER_LENGTH, np.int32)
    header[layout.COLUMNS] = len(kept)
    header[layout.STATE_COUNT] = graph.nodes.size
    header[layout.NAMED_COUNT] = graph.named.size
    header[layout.SUFFIX_COUNT] = masks.suffix_starts.size
    header[layout.BYTE_COLUMNS :] = byte_columns + 1
    header[list(parts)] = np.cumsum([len(header), *(part.size for part in parts.values())])[:-1]
    return np.concatenate([header, *(part.ravel() for part in parts.values())])


def _start(target: int, actions: Words) -> tuple[int, int, list[int], list[int]]:
    """Run the actions before the first byte, and return `Tables.start`."""
    counter = 0
    places = [0]
    saved = [0]
    while target < 0:
        kind, target, operand = actions[~target].tolist()
        if kind == layout.RETURN:  # The grammar is the empty text.
            return layout.COMPLETE, 0, [], []
        if kind == layout.CALL:
            places = [*places, operand]
            saved = [*saved, counter]
        counter = operand if kind == layout.SET else 0
    return target, counter, places, saved

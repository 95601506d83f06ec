"""Threads, processes and interrupts."""

import json
import linecache
import multiprocessing
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fastguide
from fastguide import Batch, Grammar, Guide, json_guide, limits, mask_logits, regex_guide
from fastguide.automaton import automaton, memory
from fastguide.device import mask_pool
from fastguide.masks import engine, rows, vocabulary_cache
from fastguide.native import records
from harness import hard_cases
from tests import support

SCHEMAS = [True, {"type": "array", "items": {"maxLength": 9}}, {"not": {"type": "string"}}]


def masks_along(guide, text, budget=None):
    matcher, masks = guide.matcher(max_tokens=budget), []
    for token in support.tokenize(guide.vocabulary, text):
        mask_logits(logits := torch.zeros(1, len(guide.vocabulary)), [matcher])
        masks.append((support.finite(logits[0]), matcher.allowed_tokens(), matcher.advance(token)))
    return masks


def new_guides(vocabulary):
    return [json_guide(schema, vocabulary) for schema in SCHEMAS]


@pytest.mark.usefixtures("cache_setting")
@pytest.mark.parametrize("lacking", [b"", b"~"])
def test_eight_threads_get_the_masks_of_one(lacking):
    rng, tokens = random.Random(0), [t for t in support._awkward_tokens() if t != lacking]
    jobs = [
        (n % 3, json.dumps([hard_cases.tangle(rng, 8), "é" * n]), [None, 90][n % 2])
        for n in range(32)
    ]
    alone, together = (new_guides(support.vocabulary_of(tokens)) for _ in range(2))
    expected = [masks_along(alone[number], *rest) for number, *rest in jobs]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            results = [pool.submit(masks_along, together[number], *rest) for number, *rest in jobs]
            fastguide.clear_caches()
    finally:
        sys.setswitchinterval(interval)
    assert [result.result() for result in results] == expected


@pytest.mark.parametrize("lacking", [b"", b"~"])
def test_known_masks_do_not_wait_for_another_guides_slow_step(lacking, monkeypatch):
    """The slow step is held up in its kernel until the quick ones have all been taken."""
    vocabulary = support.vocabulary_of([t for t in support.SINGLE_BYTES if t != lacking])
    quick, slow = regex_guide("a*b", vocabulary), regex_guide("[0-9]+", vocabulary).matcher()
    is_slow, may_go_on, write = threading.Event(), threading.Event(), rows.write_with_lock.run

    def quick_steps():
        batch, matcher = Batch([quick] * 2, max_tokens=[None, 4]), quick.matcher(max_tokens=4)
        logits = [batch.step(torch.zeros(2, 257), [token] * 2) for token in b"aab"]
        alone = [(matcher.advance(token), matcher.allowed_tokens()) for token in b"aab"]
        return torch.cat(logits).tolist(), alone, batch.was_limited

    def held_up(*arguments):
        is_slow.set()
        assert may_go_on.wait(60)
        return write(*arguments)

    expected = quick_steps()
    slow.row.compiled.engine.automaton.arena.work_limit = 0  # So that it needs the lock.
    monkeypatch.setattr(rows.write_with_lock, "run", held_up)
    with ThreadPoolExecutor(2) as pool:
        result = pool.submit(mask_logits, torch.zeros(257), [slow])
        try:
            assert is_slow.wait(60)
            assert pool.submit(quick_steps).result(30) == expected
        finally:
            may_go_on.set()
    result.result()


def test_new_masks_do_not_wait_for_a_guide_that_has_been_slow(monkeypatch):
    vocabulary = support.awkward_vocabulary()
    slow = Guide(Grammar.lark('start: start start | "a" |'), vocabulary).matcher()
    while slow.row.compiled.engine.shared is vocabulary_cache.cache_of(vocabulary.tables):
        assert slow.advance(ord("a"))
        assert ord("a") in slow.allowed_tokens()
    is_slow, may_go_on, take = threading.Event(), threading.Event(), rows.take_with_lock.run

    def held_up(guide, *arguments):
        if guide is slow.row.compiled.engine.masks:
            is_slow.set()
            assert may_go_on.wait(60)
        return take(guide, *arguments)

    slow.row.compiled.engine.automaton.arena.work_limit = 0  # So that it needs the lock.
    monkeypatch.setattr(rows.take_with_lock, "run", held_up)
    with ThreadPoolExecutor(2) as pool:
        result = pool.submit(lambda: all(map(slow.advance, b"a" * 9)))
        try:
            assert is_slow.wait(60)
            masks = pool.submit(lambda: masks_along(json_guide(True, vocabulary), '["a"]', 9))
            assert all(is_taken for *_, is_taken in masks.result(30))
        finally:
            may_go_on.set()
    assert result.result()


def test_caches_can_be_read_and_cleared_under_busy_threads():
    vocabulary, text = support.awkward_vocabulary(), '{"a": [1, "b", {"c": null}]}'
    expected = masks_along(json_guide(True, vocabulary), text)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = [
                pool.submit(lambda: masks_along(json_guide(True, vocabulary), text))
                for _ in range(40)
            ]
            while not results[-1].done():
                fastguide.cache_info()
                vocabulary_cache.cache_of(vocabulary.tables).clear()
                mask_pool.pool_of(vocabulary, torch.device("cpu")).clear()
    finally:
        sys.setswitchinterval(interval)
    assert [result.result() for result in results] == [expected] * 40


def test_a_slow_compile_lets_other_threads_run(monkeypatch):
    load, is_loading, seen = automaton.load.run, [False], []

    def watched(*arguments):
        is_loading[0] = True
        result = load(*arguments)
        is_loading[0] = False
        return result

    monkeypatch.setattr(automaton.load, "run", watched)
    monkeypatch.setattr(limits, "WORK_PER_LOAD", 3_000_000)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(10)  # So that only a kernel that lets go of the GIL is ever seen.
    try:
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(Grammar.regex, "(?=[xy]*x[xy]{30}$)[xy]*y[xy]{30}")
            while not result.done():
                threading.Event().wait(0.0005)
                seen.append(is_loading[0])
    finally:
        sys.setswitchinterval(interval)
    assert any(seen)


def send_masks(guide, text, connection):
    matcher = guide.matcher()
    connection.send(
        [
            (matcher.allowed_tokens(), matcher.advance(t))
            for t in support.tokenize(guide.vocabulary, text)
        ]
    )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(("method", "count"), [("fork", 8), ("spawn", 1)])
def test_a_child_works_though_threads_were_busy(method, count):
    guide, text = json_guide(True, support.awkward_vocabulary()), '{"a": [1, "b"]}'
    expected = [each[1:] for each in masks_along(guide, text)]
    is_over, rng = threading.Event(), random.Random(0)

    def keep_busy():
        while not is_over.is_set():
            guide.matcher(max_tokens=999).validate(
                support.tokenize(guide.vocabulary, json.dumps(hard_cases.tangle(rng, 30)))
            )

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            for _ in range(count):
                ours, theirs = multiprocessing.Pipe()
                child = multiprocessing.get_context(method).Process(
                    target=send_masks, args=(guide, text, theirs), daemon=True
                )
                child.start()
                theirs.close()
                is_over.set() if method == "spawn" else None
                assert ours.poll(120)
                assert ours.recv() == expected
        finally:
            is_over.set()
    busy.result()


@pytest.mark.parametrize("cache_setting", ["smallest caches"], indirect=True)
def test_an_interrupt_at_any_line_leaves_nothing_half_built(cache_setting):
    files = {module.__file__ for module in (automaton, engine, memory, records, vocabulary_cache)}
    vocabulary, text = support.vocabulary_of(support._awkward_tokens()[:400]), '[{"a": [1, "é"]}]'
    expected, rng, interrupts = masks_along(json_guide(True, vocabulary), text), random.Random(0), 0
    for _ in range(150):
        guide, lines_left = json_guide(True, vocabulary), rng.randrange(400)

        def trace(frame, event, argument):
            nonlocal lines_left
            lines_left -= event == "line"
            # Python takes no signal as it leaves a `with` block, though it traces that line again.
            if lines_left < 0 and event == "line" and not is_with_line(frame):
                raise KeyboardInterrupt
            return trace if frame.f_code.co_filename in files else None

        sys.settrace(trace)
        try:
            masks_along(guide, text)
        except KeyboardInterrupt:
            interrupts += 1
        finally:
            sys.settrace(None)
        assert masks_along(guide, text) == expected
    assert interrupts > 50


def is_with_line(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")

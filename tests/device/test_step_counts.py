"""What a step costs a device, counted on the stand-in."""

import itertools

import pytest
import torch

from fastguide import Batch, FSMArena, choice_guide, json_guide, limits, mask_logits, regex_guide
from fastguide.decoding import fsm_rows
from fastguide.device import transfers
from tests import support
from tests.stand_in import DEVICE, PINNED, StandIn, Stream
from tests.support import finite

TEXT = b"abcdefghijklmnopqrstuvwxyz"
ONE_OF_EACH = {"reads": 1, "uploads": 1, "launches": 1}


@pytest.fixture
def device(monkeypatch):
    with StandIn(monkeypatch) as device:
        yield device


@pytest.fixture
def guide():
    """Each of its steps has a mask of its own."""
    return choice_guide([TEXT.decode()], support.vocabulary_of(support.SINGLE_BYTES))


def new_logits(device, rows=1):
    return device.put(torch.zeros(rows, 257))


def test_the_stand_in_catches_what_a_gpu_would_punish(device):
    pinned, target = torch.zeros(2, pin_memory=True), device.put([9.0, 9.0])
    target.copy_(pinned, non_blocking=True)
    pinned += 1  # Too early.
    early = target.to("cpu", non_blocking=True)
    assert early.tolist() != [1, 1] == device.get(target).tolist()
    with device.counting() as counts:
        torch.zeros(2).to(DEVICE, non_blocking=True)
        target[torch.tensor([0])].sum().item()
    assert counts == {"blocking copies": 2, "allocations": 3, "launches": 2, "reads": 1}


@pytest.mark.parametrize("prefetches", [False, True])
@pytest.mark.parametrize("has_out", [False, True])
def test_a_step_is_one_read_one_upload_and_one_launch(device, guide, prefetches, has_out):
    """The first pass is cold, and the second warm."""
    for _ in range(2):
        batch = Batch([guide, None, guide], max_tokens=[None, None, 27], device=DEVICE)
        for token, following in itertools.pairwise(TEXT):
            ids, logits, out = device.put([token] * 3), new_logits(device, 3), new_logits(device, 3)
            with device.counting() as counts:
                batch.prefetch(ids) if prefetches else None
                result = batch.step(logits, ids, out=out if has_out else None, override_bans=True)
                assert batch.is_finished == [False] * 3
            assert counts == ONE_OF_EACH
            assert list(map(finite, device.get(result))) == [
                [following],
                [*range(257)],
                [following],
            ]


def test_a_step_keeps_its_pinned_buffer(device, guide):
    batch, earlier, buffers = Batch([guide], device=DEVICE), set(PINNED), []
    for token in TEXT:
        batch.step(new_logits(device), device.put([token]))
        buffers += [each for each in set(PINNED) - earlier if each.nbytes() > 1000]
    assert len(buffers) == len(TEXT)
    assert all(each is buffers[0] for each in buffers)


def test_beams_and_drafts_cost_no_more(device, guide):
    batch, logits = Batch([guide] * 2, device=DEVICE), new_logits(device, 4)
    with device.counting() as counts:
        batch.select([1, 1])
        batch.step(logits, device.put([TEXT[0]] * 2), [[], list(TEXT[1:3])])
    assert counts == ONE_OF_EACH
    assert [bytes(finite(row)) for row in device.get(logits)] == [b"b", b"b", b"c", b"d"]


def test_a_prefetched_step_does_not_wait_for_the_forward_pass(device, guide):
    batch, ids, passes = Batch([guide]), device.put([TEXT[0]]), []
    batch.prefetch(ids)
    device.launch(passes.append, "forward")
    batch.step(logits := new_logits(device), ids)
    assert not passes
    assert (finite(device.get(logits)[0]), passes) == ([TEXT[1]], ["forward"])


def test_a_prefetched_tensor_that_has_changed_is_read_again(device, guide):
    batch, ids = Batch([guide]), device.put([0])
    batch.prefetch(ids)
    batch.advance(ids.fill_(TEXT[0]))
    assert batch.status == ["running"]


def test_a_buffer_can_be_prefetched_again_in_inference_mode(device, guide):
    with torch.inference_mode():
        batch, drafts = Batch([guide]), device.put([[0]])
        for draft, expected in ((0, 256), (TEXT[0], TEXT[1]), (0, 256)):
            batch.prefetch(drafts)
            batch.prefetch(drafts.fill_(draft))
            logits = batch.step(new_logits(device, 2), None, drafts)
            assert finite(device.get(logits)[1]) == [expected]


@pytest.mark.parametrize("streams", [1, 3])
def test_the_host_can_run_far_ahead_of_a_pool_that_is_always_full(
    device, guide, monkeypatch, streams
):
    monkeypatch.setattr(limits, "DEVICE_MASK_BYTES", 0)
    matcher, results, lanes = guide.matcher(), [], [Stream() for _ in range(streams)]
    for number, token in enumerate(TEXT):
        device.stream = lanes[number % streams]
        results.append((new_logits(device), device.stream))
        mask_logits(results[-1][0], [matcher])
        matcher.advance(token)
    assert sum(lane.done for lane in lanes) == 0
    for (logits, device.stream), token in zip(results[::-1], TEXT[::-1], strict=True):
        assert finite(device.get(logits)[0]) == [token]


def test_a_precomputed_step_only_launches(device, guide):
    batch = Batch([guide, None], device=DEVICE, precompute=True)
    for token, following in itertools.pairwise(TEXT):
        ids, logits, out = device.put([token] * 2), new_logits(device, 2), new_logits(device, 2)
        with device.counting() as counts:
            batch.step(logits, ids, out=out, override_bans=True)
            batch.prefetch(ids)
            assert batch.errors == [None, None]
        assert counts == {"launches": 2, "allocations": 1}
        assert finite(device.get(out)[0]) == [following]
    with device.counting() as counts:
        batch.select([1, 0, 0])
        batch.reset(0, guide)
        batch.append(guide)
        batch.step(logits := new_logits(device, 2), [TEXT[-1], TEXT[0]], rows=[2, 0])
    assert not counts.keys() & {"reads", "blocking copies"}
    assert list(map(finite, device.get(logits))) == [[256], [TEXT[1]]]
    assert batch.is_accepting == [False, False, True, False]


def test_an_fsm_is_uploaded_once(device, guide, monkeypatch):
    sizes, upload, words = [], transfers.upload, guide.precompute().nbytes // 4
    monkeypatch.setattr(
        transfers, "upload", lambda t, *parts: sizes.append(len(t)) or upload(t, *parts)
    )
    for _ in range(3):
        Batch([guide], device=DEVICE, precompute=True).mask(new_logits(device))
    assert sizes.count(words) == 1


@pytest.mark.filterwarnings("ignore:the rows are stepped on the host")
def test_a_full_arena_passes(device, guide, monkeypatch):
    other = choice_guide([TEXT[::-1].decode()], guide.vocabulary)
    monkeypatch.setattr(limits, "FSM_BYTES", guide.precompute().nbytes * 3 // 2)
    with pytest.warns(RuntimeWarning, match="limits.FSM_BYTES"):
        first, second = (Batch([each], device=DEVICE, precompute=True) for each in (guide, other))
    for is_precomputed in (False, True):
        assert finite(device.get(second.mask(new_logits(device)))[0]) == [TEXT[-1]]
        assert second.is_precomputed == is_precomputed
        first.reset(0, None)


def test_the_fsm_classes_never_block(device):
    vocabulary = support.vocabulary_of(support.SINGLE_BYTES)
    fsm, ids = regex_guide("ab", vocabulary).precompute(), device.put([ord("a")] * 2)
    with device.counting() as counts:
        arena = FSMArena(vocabulary, DEVICE)
        states = arena.start([fsm, None])
        arena.advance(states, ids)
        arena.reset(states, [1], json_guide({"const": 1}, vocabulary).precompute(DEVICE))
        arena.reset(states, 0, fsm)
        arena.step(logits := new_logits(device, 2), states, ids)
    assert not counts.keys() & {"reads", "blocking copies"}
    assert list(map(finite, device.get(logits))) == [[ord("b")], [256]]


def test_a_graph_takes_only_steps_that_need_no_host(device, guide, monkeypatch):
    monkeypatch.setattr(fsm_rows, "LOG_LENGTH", 8)
    on_host, on_fsm = (Batch([guide], device=DEVICE, precompute=each) for each in (False, True))
    ids, logits = device.put([TEXT[0]]), new_logits(device)
    with monkeypatch.context() as patch:
        patch.setattr(transfers, "is_capturing", lambda device: True)
        with pytest.raises(RuntimeError, match="a graph cannot replay it"):
            on_host.mask(logits)
        on_fsm.step(logits, ids)
    replay = [device.stream.queue.pop() for _ in range(2)][::-1]

    def replayed(token):
        device.get(ids).fill_(token), device.get(logits).zero_()
        device.stream.queue.extend(replay)
        return bytes(finite(device.get(logits)[0]))

    assert [replayed(token) for token in b"abc"] == [b"b", b"c", b"d"]
    on_fsm.rollback(2)
    assert (replayed(ord("b")), on_fsm.status) == (b"c", ["running"])
    for call in (
        lambda: on_fsm.reset(0, guide, max_tokens=99),
        lambda: on_fsm.append(guide),
        lambda: on_fsm.select([0, 0, 0]),
        lambda: on_fsm.mask(torch.zeros(1, 257)),
    ):
        with pytest.raises(RuntimeError, match="in a graph"):
            call()
    assert (replayed(ord("c")), on_fsm.status) == (b"d", ["running"])
    for token in TEXT[3:20]:
        replayed(token)
    assert on_fsm.status == ["limit reached"]
    assert "is_finished" in str(on_fsm.errors[0])


@pytest.mark.gpu
@pytest.mark.parametrize("precompute", [False, True])
def test_a_step_on_a_gpu_does_not_sync(guide, precompute):
    batch = Batch([guide], device="cuda", precompute=precompute)
    logits = torch.zeros(len(TEXT), 1, 257, device="cuda", dtype=torch.bfloat16)
    batch.mask(logits[0])
    torch.cuda.set_sync_debug_mode("error")
    try:
        for token, row in zip(TEXT, logits[1:], strict=False):
            batch.step(row, [token])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [finite(row[0]) for row in logits] == [[token] for token in TEXT]


@pytest.mark.gpu
def test_a_precomputed_step_replays_from_a_graph(guide):
    batch = Batch([guide], device="cuda", precompute=True)
    ids, logits = torch.full((1,), -1, device="cuda"), torch.zeros(1, 257, device="cuda")
    batch.step(logits, ids)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        batch.step(logits.zero_(), ids)
    for token, following in zip(TEXT, [*TEXT[1:], 256], strict=True):
        ids.fill_(token)
        graph.replay()
        assert finite(logits[0]) == [following]
    assert batch.is_accepting == [True]

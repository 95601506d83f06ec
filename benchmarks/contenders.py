"""Ways to take a batch's sampled tokens, which are on the device, and to mask its logits."""

import functools
import gc
import importlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks.workload import PLACES, Workload
from fastguide import Batch, Matcher, allocate_bitmask, limits, mask_logits

RIVALS = ("xgrammar", "llguidance")
FSM_BYTES = 512 << 20  # With Llama 3's tokens, the 32 FSMs together exceed the default limit.


class Scene:
    """A batch's rows, and the tensors that a decoding loop would hold. No tensor ever moves."""

    def __init__(self, work: Workload, size: int, dtype: torch.dtype, device: str) -> None:
        self.work, self.rows, self.device = work, work.rows(size), device
        self.is_on_gpu = device != "cpu"
        self.script = torch.tensor([row.script for row in self.rows], device=device).T.contiguous()
        self.tokens = self.script[0].clone()
        self.scores = torch.randn(size, len(work.vocabulary), dtype=dtype, device=device)
        self.logits = self.scores.clone()

    def set_step(self, number: int) -> None:
        """Leave what the sampler and the next forward pass would."""
        self.tokens.copy_(self.script[number])
        self.logits.copy_(self.scores)

    def is_masked_after(self, number: int) -> bool:
        """Whether each row allows its next token, and bans the stop token, which is not yet due."""
        following = self.logits.gather(1, self.script[number + 1, :, None])
        stops = self.logits[:, self.work.stop_id]
        return bool(following.isfinite().all() and stops.isneginf().all())

    def matchers(self) -> list[Matcher]:
        matchers = [self.work.guides[row.schema].matcher() for row in self.rows]
        self.take_prefixes(matchers, Matcher.advance)
        return matchers

    def take_prefixes(self, matchers: list[Any], advance: Callable[[Any, int], object]) -> None:
        for matcher, row in zip(matchers, self.rows, strict=True):
            for token in row.prefix:
                advance(matcher, token)

    def host_tensor(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, pin_memory=self.is_on_gpu)

    def host_bitmask(self) -> torch.Tensor:
        return self.host_tensor(allocate_bitmask(*self.logits.shape).shape, torch.int32)


class Contender:
    """A step is `prepare`, `prefetch`, the forward pass and `step`. The device is idle at first."""

    masks = True

    def __init__(self, scene: Scene) -> None:
        self.scene = scene

    def restart(self) -> None:
        """Put each row at the end of its prefix. It is not timed."""

    def prepare(self) -> None:
        """It is not timed."""

    def prefetch(self) -> None:
        """Queue what can come before the forward pass."""

    def step(self) -> None:
        raise NotImplementedError


class BareWrite(Contender):
    masks = False

    def step(self) -> None:
        self.scene.logits.fill_(-torch.inf)


class DenseAdd(Contender):
    """The add alone: its row of 0 and -inf for each sequence is ready, and on the device."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self.bias = torch.empty_like(scene.logits)

    def restart(self) -> None:
        self.matchers = self.scene.matchers()

    def prepare(self) -> None:
        for matcher, token in zip(self.matchers, self.scene.tokens.tolist(), strict=True):
            matcher.advance(token)
        mask_logits(self.bias.zero_(), self.matchers)

    def step(self) -> None:
        self.scene.logits.add_(self.bias)


class _OurBatch(Contender):
    precomputes = False

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self.guides = [scene.work.guides[row.schema] for row in scene.rows]
        self.batch = Batch(
            self.guides,
            vocab_size=scene.logits.shape[1],
            device=scene.device,
            precompute=self.precomputes,
        )
        padded = [row.prefix + [-1] * (PLACES - len(row.prefix)) for row in scene.rows]
        self.prefixes = torch.tensor(padded, device=scene.device)

    def restart(self) -> None:
        for row, guide in enumerate(self.guides):
            self.batch.reset(row, guide)
        self.batch.advance(self.prefixes)

    def prepare(self) -> None:
        if self.precomputes and not self.batch.is_precomputed:
            raise RuntimeError("the batch has left its FSMs, and would be timed on the host")

    def step(self) -> None:
        self.batch.step(self.scene.logits, self.scene.tokens)


class Host(_OurBatch):
    def prefetch(self) -> None:
        self.batch.prefetch(self.scene.tokens)


class FSM(_OurBatch):
    precomputes = True

    def __init__(self, scene: Scene) -> None:
        limits.FSM_BYTES = max(limits.FSM_BYTES, FSM_BYTES)
        super().__init__(scene)


class ReplayedFSM(FSM):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        super().step()  # Compiles the kernel, which a capture cannot.
        gc.collect()  # Freeing an earlier graph or pinned memory in mid-capture would end it.
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            super().step()

    def step(self) -> None:
        self.graph.replay()


class _ReadsTokens(Contender):
    """It gets the tokens as `Batch.prefetch` does, so that its work overlaps the forward pass."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._on_host = scene.host_tensor(scene.tokens.shape, scene.tokens.dtype)
        self._copied = torch.cuda.Event() if scene.is_on_gpu else None

    def prefetch(self) -> None:
        if self._copied is not None:
            self._on_host.copy_(self.scene.tokens, non_blocking=True)
            self._copied.record()

    def read_tokens(self) -> list[int]:
        if self._copied is None:
            return self.scene.tokens.tolist()
        self._copied.synchronize()
        return self._on_host.tolist()


class MatcherLoop(_ReadsTokens):
    def restart(self) -> None:
        self.matchers = self.scene.matchers()

    def step(self) -> None:
        for matcher, token in zip(self.matchers, self.read_tokens(), strict=True):
            matcher.advance(token)
        mask_logits(self.scene.logits, self.matchers)


class ListToNumpy(_ReadsTokens):
    """What vLLM did with outlines. It is handed each row's list, which is to its advantage."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self.bitmask = allocate_bitmask(1, scene.logits.shape[1])
        self.known: dict[bytes, list[int]] = {}

    def restart(self) -> None:
        self.matchers = self.scene.matchers()

    def prepare(self) -> None:
        self.lists = []
        for matcher, token in zip(self.matchers, self.scene.tokens.tolist(), strict=True):
            matcher.advance(token)
            matcher.fill_bitmask(self.bitmask)
            if (key := self.bitmask.tobytes()) not in self.known:
                self.known[key] = list(map(int, matcher.allowed_tokens()))
            self.lists.append(self.known[key])

    def step(self) -> None:
        self.read_tokens()
        for row, allowed in zip(self.scene.logits, self.lists, strict=True):
            ids = torch.from_numpy(np.array(allowed, np.int64)).to(row.device, non_blocking=True)
            row.add_(torch.full_like(row, -torch.inf).index_fill_(0, ids, 0))


@functools.cache
def imports(package: str) -> bool:
    """An installed rival may still lack a dependency, or be built for another torch."""
    try:
        importlib.import_module(package)
    except (ImportError, OSError):
        return False
    return True


@functools.cache
def _xgrammar_grammars(work: Workload) -> list[Any]:
    import xgrammar

    tokens = [token or b"" for token in work.vocabulary.tokens]
    info = xgrammar.TokenizerInfo(tokens, stop_token_ids=work.vocabulary.eos_token_ids)
    compiler = xgrammar.GrammarCompiler(info)
    return [compiler.compile_json_schema(json.dumps(schema)) for schema in work.schemas]


class XGrammar(_ReadsTokens):
    def __init__(self, scene: Scene, threads: int) -> None:
        import xgrammar

        super().__init__(scene)
        self.grammars, self.matcher_type = _xgrammar_grammars(scene.work), xgrammar.GrammarMatcher
        self.together = xgrammar.BatchGrammarMatcher(threads)
        self.bitmask, self.apply = scene.host_bitmask(), xgrammar.apply_token_bitmask_inplace

    def restart(self) -> None:
        self.matchers = [self.matcher_type(self.grammars[row.schema]) for row in self.scene.rows]
        self.scene.take_prefixes(self.matchers, self.matcher_type.accept_token)

    def step(self) -> None:
        self.together.batch_accept_token(self.matchers, self.read_tokens())
        self.together.batch_fill_next_token_bitmask(self.matchers, self.bitmask)
        self.apply(self.scene.logits, self.bitmask.to(self.scene.device, non_blocking=True))


class _MadeUpTokenizer:
    """What llguidance's `TokenizerWrapper` takes."""

    bos_token_id = None

    def __init__(self, work: Workload) -> None:
        self.work, self.eos_token_id = work, work.stop_id
        self.tokens = [t or b"\xff<%d>" % n for n, t in enumerate(work.vocabulary.tokens)]

    def __call__(self, text: bytes | str) -> list[int]:
        return self.work.tokenize(text.encode() if isinstance(text, str) else text)


@functools.cache
def _llguidance_matchers(work: Workload) -> list[Any]:
    from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
    from llguidance.tiktoken import lltokenizer_from_encoding

    if work.encoding:
        tokenizer = lltokenizer_from_encoding(work.encoding, eos_token=work.stop_id)
    else:
        tokenizer = LLTokenizer(TokenizerWrapper(_MadeUpTokenizer(work)))
    return [LLMatcher(tokenizer, LLMatcher.grammar_from_json_schema(s)) for s in work.schemas]


class LLGuidance(_ReadsTokens):
    """On a GPU it is given XGrammar's kernel if there is one, as in vLLM."""

    def __init__(self, scene: Scene, threads: int) -> None:
        import llguidance

        super().__init__(scene)
        self.firsts, self.bitmask = _llguidance_matchers(scene.work), scene.host_bitmask()
        self.executor = llguidance.LLExecutor(threads) if threads > 1 else None
        kernel = "xgrammar" if scene.is_on_gpu and imports("xgrammar") else "llguidance.torch"
        self.apply = importlib.import_module(kernel).apply_token_bitmask_inplace

    def restart(self) -> None:
        self.matchers = [self.firsts[row.schema].deep_copy() for row in self.scene.rows]
        self.scene.take_prefixes(self.matchers, lambda matcher, token: matcher.consume_token(token))
        self.numbered = [(matcher, row) for row, matcher in enumerate(self.matchers)]

    def step(self) -> None:
        pairs = zip(self.matchers, self.read_tokens(), strict=True)
        address, row_bytes = self.bitmask.data_ptr(), 4 * self.bitmask.shape[1]
        if self.executor is None:
            for row, (matcher, token) in enumerate(pairs):
                matcher.consume_token(token)
                matcher.unsafe_compute_mask_ptr(address + row * row_bytes, row_bytes)
        else:
            self.executor.consume_token_par(list(pairs))
            self.executor.unsafe_compute_mask_ptr(
                self.numbered, address, row_bytes, len(self.numbered)
            )
        self.apply(self.scene.logits, self.bitmask.to(self.scene.device, non_blocking=True))


CONTENDERS: dict[str, Callable[..., Contender]] = {
    "one write pass": BareWrite,
    "fastguide, matchers": MatcherLoop,
    "fastguide, host": Host,
    "fastguide, FSM": FSM,
    "fastguide, FSM graph": ReplayedFSM,
    "dense add": DenseAdd,
    "list to numpy": ListToNumpy,
    "xgrammar": XGrammar,
    "llguidance": LLGuidance,
}


def settings_of(name: str, scene: Scene) -> list[Contender]:
    """The contender at each setting that may be its best. Threads pay only in large batches."""
    if name not in RIVALS:
        return [CONTENDERS[name](scene)]
    most = min(torch.get_num_threads(), len(scene.rows))
    return [CONTENDERS[name](scene, threads) for threads in sorted({1, min(4, most), most})]

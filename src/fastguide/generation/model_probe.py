"""Finding out, once for each model, which routes give the logits that it would give without them.

Architectures differ in ways that no attribute tells. Mamba, for one, runs several tokens onto a
warm cache without complaint, and gets them wrong. So each route is tried on a few tokens.
"""

import functools
import logging
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from fastguide.device import graphs, kernels, transfers
from fastguide.device.kernels import attention_torch
from fastguide.device.kernels.attention_arguments import AttentionOptions
from fastguide.generation.cache_passes import CachedModel, CachePasses, has_only_attention
from fastguide.generation.calls import Call, logits_width, prepare
from fastguide.generation.cpu_products import Products
from fastguide.generation.kv_cache import LayerShape
from fastguide.generation.media_passes import MediaPasses
from fastguide.generation.model_state import foreign_hooks, structure_of
from fastguide.generation.packed_model import PackedModel, PackedPass, UnservedError
from fastguide.generation.pass_costs import PassCosts
from fastguide.generation.passes import Passes
from fastguide.generation.replay import TOKEN_COUNTS
from fastguide.generation.slot_passes import SlotPasses, SlotRoute
from fastguide.lazy import cached_property

T = TypeVar("T")

logger = logging.getLogger("fastguide")

_PROMPT_LENGTH = 4
_MORE = 7
_CHECKED = 32  # Logits at each position.
# For each pass and each row in it, the drafts that are right. A wrong one follows any.
_UNEVEN_DRAFTS = [{0: 2, 1: 0}, {0: 0, 1: 3}, {1: 0}]
_DRAFTS_ALONE = [{0: 0, 1: 0}, {0: 0, 1: 0}, {1: 2}, {1: 0}]
_NO_DRAFTS = [{0: 0, 1: 0}, {0: 0, 1: 0}, {1: 0}]
# Rounding alone moves the logits by less than this share of their spread. float32 allows for TF32.
_TOLERANCES = {torch.bfloat16: 0.1, torch.float16: 0.02, torch.float32: 0.01, torch.float64: 1e-4}


class CacheRoute(NamedTuple):
    can_rewind: bool
    costs: PassCosts


class _Findings:
    """A route that the model cannot take is the reason why, as a string."""

    def __init__(self, structure: object, hooks: frozenset[int]) -> None:
        self.structure = structure
        self.hooks = hooks
        self.routes: dict[object, Any] = {}


_known: "weakref.WeakKeyDictionary[Any, _Findings]" = weakref.WeakKeyDictionary()


def forget(model: Any) -> None:
    _known.pop(model, None)


def _once_for_each_model(find: Callable[[Any], T]) -> Callable[[Any], T]:
    """Cache a finding for each model.

    It is found again if the model's structure has changed, or a hook has gone.
    """

    @functools.wraps(find)
    def route_of(model: Any) -> T:
        structure = structure_of(model)
        known = _known.get(model)
        lost_hooks = known and known.hooks and known.hooks - foreign_hooks(model)
        if known is None or known.structure != structure or lost_hooks:
            _known[model] = _Findings(structure, foreign_hooks(model))
        routes = _known[model].routes
        if find not in routes:
            routes[find] = _attempt(functools.partial(find, model))
        if isinstance(routes[find], str):
            raise UnservedError(routes[find])
        route: T = routes[find]
        return route

    return route_of


@torch.no_grad()
def _attempt(trial: Callable[[], T]) -> T | str:
    try:
        return trial()
    except torch.OutOfMemoryError:
        raise
    except UnservedError as error:
        return str(error)
    except Exception as error:  # A model that cannot take a route may fail in any way.
        return f"a trial raised {error!r}"


@_once_for_each_model
def slot_route(model: Any) -> SlotRoute:
    """Find how a model uses the fixed buffer. Raise `UnservedError` if it cannot."""
    if model.config.is_encoder_decoder:
        raise UnservedError("it has an encoder")
    trial = _Trial(model)
    call = trial.new_call()
    if not has_only_attention(call):
        raise UnservedError("its cache holds more than keys and values")
    if call.arguments.get("position_ids") is None:
        raise UnservedError("it takes no position ids")
    if {each.device for each in model.parameters()} != {model.device}:
        raise UnservedError("its weights are on several devices")
    device = model.device
    products = Products(model) if device.type == "cpu" else None
    route = SlotRoute(
        _survey(call),
        attention_torch.attend,
        False,
        products,
        PassCosts(device),
        foreign_hooks(model),
    )

    def check(route: SlotRoute) -> SlotRoute:
        passes = SlotPasses(model, route, 2, _PROMPT_LENGTH, _MORE + 1)
        trial.check(passes, _UNEVEN_DRAFTS)
        return route

    if graphs.has_graphs(device) and kernels.is_compiled_for(device):
        attend = kernels.version_for("attention", device).attend
        quick = route._replace(
            attend=attend, can_replay=True, costs=PassCosts(device, TOKEN_COUNTS)
        )
        if not isinstance(failure := _attempt(lambda: check(quick)), str):
            return quick
        logger.info("%s fails with Triton's attention, since %s", type(model).__name__, failure)
    return check(route)


@_once_for_each_model
def media_route(model: Any) -> SlotRoute:
    """As `slot_route`, for prompts that the model first reads into its own cache."""
    route = slot_route(model)
    trial = _Trial(model)
    trial.check(MediaPasses(trial.new_call(), route, [_PROMPT_LENGTH] * 2, _MORE + 1), _NO_DRAFTS)
    return route


@_once_for_each_model
def cache_route(model: Any) -> CacheRoute:
    """Find how a model uses its own cache. Raise `UnservedError` if only `generate` can run it."""
    trial = _Trial(model)

    def check(can_rewind: bool) -> CacheRoute:
        route = CacheRoute(can_rewind, PassCosts(model.device))
        passes = CachePasses(CachedModel(trial.new_call(), can_rewind), 2, route.costs)
        trial.check(passes, _DRAFTS_ALONE if can_rewind else _NO_DRAFTS)
        return route

    if has_only_attention(trial.new_call()):
        route = _attempt(lambda: check(True))
        if not isinstance(route, str):
            return route
    return check(False)


class _Survey(PackedPass):
    """A pass of one token that only notes what each layer's attention is given."""

    def __init__(self, wanted: torch.Tensor) -> None:
        self.wanted = wanted
        self.shapes: list[LayerShape] = []
        self.windows: set[int | None] = set()

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: AttentionOptions
    ) -> torch.Tensor:
        self.shapes.append(LayerShape(len(key), key.shape[-1], value.shape[-1], value.dtype))
        self.windows.add(options.window)
        return value.new_zeros((1, len(query), value.shape[-1]))


def _survey(call: Call) -> list[LayerShape]:
    """Find the shape of each attention layer.

    A trial is too short to show a window, so those are checked against the model's own cache.
    """
    zero = call.input_ids.new_zeros(1)
    survey = _Survey(zero)
    PackedModel(call.model)(zero, zero, survey)
    if len(survey.shapes) < len(call.cache.layers):
        raise UnservedError("its attention cannot be replaced, or its `forward` is wrapped")
    if survey.windows != {getattr(each, "sliding_window", None) for each in call.cache.layers}:
        raise UnservedError("its attention has chunks or windows that only its own mask knows")
    return survey.shapes


class _Trial:
    """Two rows of ordinary tokens, and their logits from one pass without a cache."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._width = width = logits_width(model)
        shape = 2, _PROMPT_LENGTH + _MORE
        self._tokens = np.random.default_rng(0).integers(width // 8, width // 4, shape)
        self._ids = torch.tensor(self._tokens).to(model.device)

    def new_call(self) -> Call:
        prompts = self._ids[:, :_PROMPT_LENGTH]
        call = prepare(
            self._model,
            prompts,
            attention_mask=torch.ones_like(prompts),
            max_new_tokens=_MORE,
            num_beams=1,
            num_return_sequences=1,
            pad_token_id=0,
            use_cache=True,
        )
        if not call.is_plain:
            raise UnservedError("it has a cache or inputs of its own kind")
        return call

    @cached_property
    def _truth(self) -> torch.Tensor:
        """For each row, the logits after the prompt and after each later token."""
        inputs = {"input_ids": self._ids}
        if self._model.config.is_encoder_decoder:
            written = torch.cat([self.new_call().input_ids, self._ids[:, _PROMPT_LENGTH:]], 1)
            inputs = {"input_ids": self._ids[:, :_PROMPT_LENGTH], "decoder_input_ids": written}
        logits: torch.Tensor = self._model(**inputs, use_cache=False).logits
        return logits[:, -_MORE - 1 :].float().cpu()

    def check(self, passes: Passes, script: list[dict[int, int]]) -> None:
        """Raise `UnservedError` unless the passes give the model's own logits."""
        prompts, more = (each.tolist() for each in np.split(self._tokens, [_PROMPT_LENGTH], 1))
        for slot, prompt in enumerate(prompts):
            passes.admit(slot, prompt, 0)
        checked = slice(self._width // 8, self._width // 8 + _CHECKED)
        found = []
        expected = []
        taken = [0, 0]
        for counts in script:
            right = [more[slot][taken[slot] :][:count] for slot, count in counts.items()]
            drafts = [[*each, 1] if each else [] for each in right]
            plan = passes.plan(list(counts), drafts)
            logits = passes.run(*transfers.to_device(self._model.device, plan))
            blocks = torch.split(
                logits[:, checked].float().cpu(), [len(each) + 1 for each in drafts]
            )
            for (slot, count), block in zip(counts.items(), blocks, strict=True):
                found.append(block[: count + 1])
                expected.append(self._truth[slot, taken[slot] :, checked][: count + 1])
                passes.accept(slot, more[slot][taken[slot] :][: count + 1])
                taken[slot] += count + 1
        ours = torch.cat(found)
        theirs = torch.cat(expected)
        is_scored = theirs.isfinite()  # Some models give -inf to tokens that they never write.
        errors = (ours - theirs).where(is_scored, 0).std(-1)  # A shift of a row changes nothing.
        spread = self._truth[self._truth.isfinite()].std()
        tolerance = _TOLERANCES.get(self._model.dtype, max(_TOLERANCES.values()))
        if not errors.max() <= tolerance * spread:
            raise UnservedError("a trial gave other logits than a plain pass")

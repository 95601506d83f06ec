"""A device that behaves as a GPU does, in the ways that the host can get wrong.

Its tensors say that they are on "meta", and hold their data on the CPU. Work on them is queued on
a stream, and runs as late as a GPU could run it: when the host waits for it. So a buffer that is
used again too early, or read too early, gives a wrong result. It also counts what a step does.
"""

import collections
import contextlib
import copy
import functools
import importlib
import types
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from fastguide import limits
from fastguide.device import graphs, kernels, transfers

DEVICE = torch.device("meta")
PINNED = weakref.WeakSet()  # Storages. A pool keeps some from one test to the next.
_GARBAGE = 77
_aten = torch.ops.aten


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=DEVICE, **layout
        )
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise AssertionError(f"{function} was called outside the stand-in")

    def tolist(self):
        return self.cpu().tolist()

    def record_stream(self, stream):
        pass


def _inner(values):
    return tree_map_only(OnDevice, lambda each: each.inner, values)


def _tensor(*values, device=None, usual=torch.tensor, **options):
    """`torch.tensor` makes one on "meta" without any operation that the stand-in could see."""
    return (
        usual(*values, **options).to(device)
        if device == DEVICE
        else usual(*values, device=device, **options)
    )


class Stream:
    def __init__(self):
        self.queue, self.done = collections.deque(), 0

    def run_until(self, count):
        with _disable_current_modes(), torch.inference_mode():
            while self.done < count:
                self.done += 1
                self.queue.popleft()()

    def synchronize(self):
        self.run_until(self.done + len(self.queue))

    def record_event(self, event=None):
        count = self.done + len(self.queue)
        event = event or types.SimpleNamespace()
        event.synchronize = lambda: self.run_until(count)
        event.query = lambda: self.done >= count
        return event

    def wait_stream(self, other):
        self.queue.append(other.record_event().synchronize)


class StandIn(TorchDispatchMode):
    """`counts` has reads, uploads, blocking copies, allocations, launches and replays.

    Its launches run the real kernels, in numba or in Triton's interpreter. Each call of one counts
    once. A graph is a recording of operations, which run again on the same memory.
    """

    def __init__(self, monkeypatch, kernel="numba"):
        super().__init__()
        self.stream, self.counts = Stream(), collections.Counter()
        self._recording = None

        def module(job, version=kernel):
            return importlib.import_module(f"fastguide.device.kernels.{job}_{version}")

        own = types.SimpleNamespace(
            mask=functools.partial(self.launch, module("mask").mask),
            step=lambda *given: self.launch(module("fsm").step, *given),
            draw=lambda *given: self.launch(module("draw").draw, *given),
            attend=lambda *given: self._attend(module("attention", "triton").attend, *given),
        )

        def answer(module, name, question, value):
            usual = getattr(module, name)
            monkeypatch.setattr(
                module, name, lambda *of: value() if of[-1] == question else usual(*of)
            )

        answer(kernels, "best_for", DEVICE, lambda: own)
        answer(kernels, "version_for", DEVICE, lambda: own)
        answer(graphs, "has_graphs", DEVICE, lambda: True)
        answer(graphs, "GraphPool", DEVICE, lambda: self)
        answer(transfers, "current_stream", DEVICE, lambda: self.stream)
        monkeypatch.setattr(torch, "tensor", _tensor)
        monkeypatch.setattr(limits, "FSM_BYTES", min(limits.FSM_BYTES, 16 << 20))

    def put(self, values):
        """A tensor that is simply there, as a model's output is."""
        with _disable_current_modes():
            return OnDevice(torch.as_tensor(values).clone())

    def put_model(self, model):
        """A copy of it."""
        with _disable_current_modes():
            model = copy.deepcopy(model)
        for module in model.modules():
            for tensors in (module._parameters, module._buffers):
                tensors |= {name: self.put(t.data) for name, t in tensors.items() if t is not None}
        return model

    def capture(self, work):
        """As `GraphPool.capture`. The result is garbage until the first replay."""
        self._recording = recording = []
        try:
            with self.counting() as counts, graphs.RefusingHost(DEVICE):
                result = work()
        finally:
            self._recording = None
        assert not counts.keys() & {"reads", "uploads", "blocking copies"}
        with _disable_current_modes():
            self.get(result).fill_(_GARBAGE)

        def replay():
            self.counts["replays"] += 1
            self.stream.queue.extend(recording)

        return replay, result

    def get(self, tensor):
        self.stream.synchronize()
        return tensor.inner

    @contextlib.contextmanager
    def counting(self):
        outer = self.counts
        self.counts = counts = collections.Counter()
        try:
            yield counts
        finally:
            self.counts = outer

    def launch(self, function, *arguments):
        self.counts["launches"] += 1
        assert all(
            isinstance(each, OnDevice) for each in tree_leaves(arguments) if torch.is_tensor(each)
        )
        self.stream.queue.append(lambda: function(*_inner(arguments)))

    def _attend(self, attend, query, keys, values, packing, options):
        """The kernel gets none of the host's own knowledge of the pass."""
        tensors = _inner((packing.cells, packing.indices, packing.tiles))
        given = *_inner((query, keys, values)), type(packing)(*tensors, None, None), _inner(options)
        self.counts["launches"] += 1
        self.stream.synchronize()
        with _disable_current_modes():
            return OnDevice(self._recorded(lambda: attend(*given)))

    def _recorded(self, run):
        """Its result, which a replay computes again in the same place."""
        result = run()

        def again():
            for old, new in zip(tree_leaves(result), tree_leaves(run()), strict=True):
                old.copy_(new)

        if self._recording is not None:
            self._recording.append(again)
        return result

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        is_from_device = any(isinstance(each, OnDevice) for each in tensors)
        goes_to_device = (kwargs.get("device") or (DEVICE if is_from_device else None)) == DEVICE
        if kwargs.pop("pin_memory", False):
            return self._pin(function(*args, **kwargs))
        if not is_from_device and not goes_to_device:
            return function(*args, **kwargs)
        if function in (_aten.item.default, _aten.is_nonzero.default):
            return self._compute(function, args, kwargs)
        if function.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            with self:  # In inference mode, such an operation arrives whole.
                return function.decompose(*args, **kwargs)
        if function is _aten.copy_.default:
            return self._copy(*args, **kwargs)
        if function is _aten._to_copy.default and is_from_device != goes_to_device:
            target = torch.full(args[0].shape, _GARBAGE, dtype=kwargs.get("dtype") or args[0].dtype)
            self.counts += {"allocations": goes_to_device}
            target = OnDevice(target) if goes_to_device else self._pin(target)
            return self._copy(target, args[0], kwargs.get("non_blocking", False))
        if any(not isinstance(each, OnDevice) and each.ndim for each in tensors):
            self.counts["blocking copies"] += 1  # As for an index that is on the host.
        kwargs |= {"device": "cpu"} if "device" in kwargs else {}
        return self._compute(function, args, kwargs)

    def _compute(self, function, args, kwargs):
        def run():
            return function(*_inner(args), **_inner(kwargs))

        if function._schema.is_mutable:
            self.counts["launches"] += 1
            self.stream.queue.append(run)
            if self._recording is not None:
                self._recording.append(run)
            return args[0]
        if "empty" in function.__name__:
            self.counts += {"allocations": (result := run().fill_(_GARBAGE)).numel() > 0}
            return OnDevice(result)
        if not function.is_view:
            self.stream.synchronize()
            is_read = function.overloadpacket in (
                _aten._local_scalar_dense,
                _aten.item,
                _aten.is_nonzero,
            )
            self.counts.update(["reads"] if is_read else ["launches", "allocations"])
        with torch.inference_mode(function.is_view and args[0].is_inference()):
            return tree_map_only(
                torch.Tensor, OnDevice, run() if function.is_view else self._recorded(run)
            )

    def _pin(self, tensor):
        PINNED.add(tensor.untyped_storage())
        return tensor

    def _copy(self, target, source, non_blocking=False):
        hosted = [each for each in (target, source) if not isinstance(each, OnDevice)]
        self.stream.queue.append(lambda: _inner(target).copy_(_inner(source)))
        if not hosted:
            self.counts["launches"] += 1
            if self._recording is not None:
                self._recording.append(self.stream.queue[-1])
            return target
        is_queued = non_blocking and hosted[0].untyped_storage() in PINNED
        if hosted[0] is target:
            self.counts["reads"] += 1
        else:
            self.counts["uploads" if is_queued else "blocking copies"] += 1
        if not is_queued:
            self.stream.synchronize()
        return target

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
from fastguide.device import kernels, transfers

DEVICE = torch.device("meta")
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

    def record_event(self):
        count = self.done + len(self.queue)
        return types.SimpleNamespace(synchronize=lambda: self.run_until(count))

    def wait_stream(self, other):
        self.queue.append(other.record_event().synchronize)


class StandIn(TorchDispatchMode):
    """`counts` has reads, uploads, blocking copies, allocations and launches.

    Its launches run the real kernels, in numba or in Triton's interpreter.
    """

    def __init__(self, monkeypatch, kernel="numba"):
        super().__init__()
        self.stream, self.counts, self._pinned = Stream(), collections.Counter(), weakref.WeakSet()
        mask = importlib.import_module(f"fastguide.device.kernels.mask_{kernel}")
        fsm = kernels.fsm_kernel(mask)
        own = types.SimpleNamespace(mask=functools.partial(self.launch, mask.mask))
        own_fsm = types.SimpleNamespace(step=functools.partial(self._launch_fsm, fsm.step))

        def answer(module, name, question, value):
            usual = getattr(module, name)
            monkeypatch.setattr(module, name, lambda of: value() if of == question else usual(of))

        answer(kernels, "best_for", DEVICE, lambda: own)
        answer(kernels, "fsm_kernel", own, lambda: own_fsm)
        answer(transfers, "current_stream", DEVICE, lambda: self.stream)
        monkeypatch.setattr(limits, "FSM_BYTES", min(limits.FSM_BYTES, 16 << 20))

    def put(self, values):
        """A tensor that is simply there, as a model's output is."""
        with _disable_current_modes():
            return OnDevice(torch.as_tensor(values).clone())

    def get(self, tensor):
        self.stream.synchronize()
        return tensor.inner

    @contextlib.contextmanager
    def counting(self):
        self.counts = counts = collections.Counter()
        yield counts
        self.counts = collections.Counter()

    def launch(self, function, *arguments):
        self.counts["launches"] += 1
        assert all(
            isinstance(each, OnDevice) for each in tree_leaves(arguments) if torch.is_tensor(each)
        )
        self.stream.queue.append(lambda: function(*_inner(arguments)))

    def _launch_fsm(self, step, machines, launch):
        if scores := copy.copy(launch.scores):
            scores.source, scores.target = scores.source.inner, scores.target.inner
        self.launch(step, machines, launch._replace(scores=scores))

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        is_from_device = any(isinstance(each, OnDevice) for each in tensors)
        goes_to_device = (kwargs.get("device") or (DEVICE if is_from_device else None)) == DEVICE
        if kwargs.pop("pin_memory", False):
            return self._pin(function(*args, **kwargs))
        if not is_from_device and not goes_to_device:
            return function(*args, **kwargs)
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
            return args[0]
        if "empty" in function.__name__:
            self.counts += {"allocations": (result := run().fill_(_GARBAGE)).numel() > 0}
            return OnDevice(result)
        if not function.is_view:
            self.stream.synchronize()
            is_read = function is _aten._local_scalar_dense.default
            self.counts.update(["reads"] if is_read else ["launches", "allocations"])
        with torch.inference_mode(function.is_view and args[0].is_inference()):
            return tree_map_only(torch.Tensor, OnDevice, run())

    def _pin(self, tensor):
        self._pinned.add(tensor.untyped_storage())
        return tensor

    def _copy(self, target, source, non_blocking=False):
        hosted = [each for each in (target, source) if not isinstance(each, OnDevice)]
        self.stream.queue.append(lambda: _inner(target).copy_(_inner(source)))
        if not hosted:
            self.counts["launches"] += 1
            return target
        is_queued = non_blocking and hosted[0].untyped_storage() in self._pinned
        if hosted[0] is target:
            self.counts["reads"] += 1
        else:
            self.counts["uploads" if is_queued else "blocking copies"] += 1
        if not is_queued:
            self.stream.synchronize()
        return target

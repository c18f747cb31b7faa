"""A second device for machines with no GPU: torch's `meta` tensors, with their numbers kept on the side.

Like CUDA, it refuses to be mixed with CPU tensors or viewed as a NumPy array. It has no graphs and no cuDNN.
"""

import itertools
import weakref
from contextlib import contextmanager
from operator import call

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

META, CPU = torch.device("meta"), torch.device("cpu")
_TAKE_CPU_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}
_ANSWER_IN_PYTHON = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount"}
_MAY_COPY = {"to", "reshape", "contiguous", "flatten"}


class PretendGpu(TorchDispatchMode):
    """`reads` counts the times that a real GPU would have been waited for."""

    def __init__(self):
        super().__init__()
        self.reads, self._numbers, self._seeds = 0, weakref.WeakKeyDictionary(), itertools.count()

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        if name in _MAY_COPY:  # which arrive whole in inference mode
            with self:
                return func.decompose(*args, **kwargs)
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if is_view or not (kwargs.get("device") == META or any(each.is_meta for each in tensors)):
            return func(*args, **kwargs)
        indices = [each for each in args[1] if each is not None] if name in _TAKE_CPU_INDICES else []
        allowed = set(map(id, indices if indices and args[0].is_meta else ()))
        on_cpu = [each for each in tensors if each.is_cpu and id(each) not in allowed]
        changes_cpu = func._schema.is_mutable and torch.is_tensor(args[0]) and args[0].is_cpu
        is_mixed = any(each.is_meta for each in tensors) and (changes_cpu or any(each.ndim for each in on_cpu))
        if is_mixed and name != "copy_":
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        leaves = kwargs.get("device") == CPU or changes_cpu
        self.reads += leaves or name in _ANSWER_IN_PYTHON or any(each.dtype == torch.bool for each in indices)
        given = {}

        def real(tensor):
            twin = self._real(tensor)
            given[id(twin)] = tensor, twin
            return twin

        args, kwargs = tree_map_only(
            torch.Tensor, real, (args, kwargs | ({"device": CPU} if "device" in kwargs else {}))
        )
        result = (self._drawn if torch.Tag.nondeterministic_seeded in func.tags else call)(func, *args, **kwargs)
        if leaves:
            return result
        return tree_map_only(torch.Tensor, lambda x: given[id(x)][0] if id(x) in given else self._pretend(x), result)

    def _drawn(self, func, *args, **kwargs):
        """From a generator of its own."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(next(self._seeds))
            return func(*args, **kwargs)

    def _real(self, tensor):
        if not tensor.is_meta:
            return tensor
        if (storage := tensor.untyped_storage()) not in self._numbers:
            self._numbers[storage] = torch.UntypedStorage(storage.nbytes())
        return _laid_out_like(tensor, self._numbers[storage])

    def _pretend(self, tensor):
        pretend = _laid_out_like(tensor, torch.UntypedStorage(tensor.untyped_storage().nbytes(), device=META))
        self._numbers[pretend.untyped_storage()] = tensor.untyped_storage()
        return pretend


def _laid_out_like(tensor, storage):
    empty = torch.empty(0, dtype=tensor.dtype, device=storage.device)
    return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


class _PythonDataKept(TorchFunctionMode):
    """torch drops the numbers of a list that it puts straight onto `meta`, so they go by way of the CPU."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == META and not torch.is_tensor(args[0]):
            return func(*args, **kwargs | {"device": CPU}).to(META)
        if func is torch.Tensor.new_tensor and args[0].is_meta:
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(META)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and args[0].is_meta:
            key = args[1] if isinstance(args[1], tuple) else (args[1],)
            key = tuple(torch.tensor(part) if isinstance(part, list | range) else part for part in key)
            args = args[0], key, *(x if torch.is_tensor(x) else torch.tensor(x, dtype=args[0].dtype) for x in args[2:])
        return func(*args, **kwargs)


@contextmanager
def pretend_gpu(monkeypatch):
    """Within it, a policy that names a CUDA device gets the pretend device."""
    monkeypatch.setattr("ding_lite.policy.base.chosen_device", lambda name, _: META if "cuda" in str(name) else CPU)
    monkeypatch.setattr("ding_lite.worker.checkpointer.generator_states", lambda device: {})
    with _PythonDataKept(), PretendGpu() as gpu:
        yield gpu

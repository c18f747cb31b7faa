"""Watches the aten operations of a function, its backward pass and its optimiser, while they run as usual."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from ding_lite.engine.arguments import call_lowering
from ding_lite.engine.checks import Check, deferring_checks, run_checks
from ding_lite.engine.graph import Unsupported, Value, constant, leaf
from ding_lite.engine.lowering import LOWERINGS
from ding_lite.engine.memory import Memory

_MOST_BYTES, _MOST_OPERATIONS = 1 << 28, 20_000
_FROM_A_SHAPE = {"ones_like", "zeros_like", "full_like", "new_zeros", "new_ones", "new_full", "zero"}
_UNSET = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(items: Sequence[Any]) -> list[Tensor]:
    flat = (each for item in items for each in (item if isinstance(item, list | tuple) else [item]))
    return [each for each in flat if isinstance(each, Tensor) and each.numel()]


def _numpy_dtype(tensor: Tensor) -> np.dtype[Any]:
    return tensor.detach().numpy().dtype


def _storage_of(tensor: Tensor) -> Tensor:
    return tensor.new_empty(0).set_(tensor.untyped_storage())


class Observer(TorchDispatchMode):
    """Finds the state: the storages that were there before, which it copies at first sight so that all can be undone.

    The function always runs to its end. `obstacle` then says if it cannot be replayed, and why.
    """

    defers_checks = True  # to the function's end, as a CUDA graph must

    def __init__(self) -> None:
        super().__init__()
        self._checks: list[Check] = []
        self._deferring = ExitStack()
        self.state: dict[int, tuple[Tensor, Tensor]] = {}  # by address: the storage, and its earlier contents
        self.weights: set[int] = set()  # the addresses of parameters
        self.obstacle: str | None = None
        self._made: dict[int, Tensor] = {}  # kept alive, so that no address is used twice
        self._bytes = self._operations = 0

    def __enter__(self) -> Self:
        if self.defers_checks:
            self._checks = self._deferring.enter_context(deferring_checks())
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._deferring.close()
        if error[0] is None:
            run_checks(self._checks)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would spend two seconds importing its compiler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.obstacle:
            return func(*args, **kwargs)
        name = func.overloadpacket.__name__.removesuffix("_")
        given = [] if name == "lift_fresh" else _tensors([*args, *kwargs.values()])  # which is torch.tensor()
        with self._noting_obstacles(name):
            for tensor in given:
                self.meet(tensor)
        result = func(*args, **kwargs)
        with self._noting_obstacles(name):
            new = {_address(each): each for each in _tensors([result])}
            new = {key: each for key, each in new.items() if key not in self.state and key not in self._made}
            self._made |= new
            self._bytes += sum(each.nbytes for each in new.values())
            self._operations += 1
            if self._bytes > _MOST_BYTES or self._operations > _MOST_OPERATIONS:
                raise Unsupported("it is too large to gain from being replayed")
            changes = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
            if not self.obstacle and (new or changes or not isinstance(result, Tensor | list | tuple)):
                self._note(name, func, args, kwargs, result)
        return result

    def meet(self, tensor: Tensor) -> None:
        if (address := _address(tensor)) not in self._made and address not in self.state:
            storage = _storage_of(tensor.detach())
            self.state[address] = storage, storage.clone()
        if isinstance(tensor, nn.Parameter):
            self.weights.add(address)

    def _note(self, name: str, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Called after each operation that is more than a view."""
        if name == "_local_scalar_dense":
            raise Unsupported("it reads a tensor's value in Python")

    @contextmanager
    def _noting_obstacles(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.obstacle = (
                str(error) if isinstance(error, Unsupported) else f"it uses {name} in a form that is unknown"
            )


class Recorder(Observer):
    """Also builds the graph. Its inputs are the state's own memory, and the masks of dropout."""

    defers_checks = False  # a check is one more `if` on a tensor

    def __init__(self) -> None:
        super().__init__()
        self.draws: list[Callable[[], Any]] = []  # each fills a mask, from torch's generator
        self.assumed: list[tuple[Value, bool]] = []  # what each `if` on a tensor found
        self._memories: dict[int, Memory] = {}

    def written(self) -> list[tuple[Tensor, Value]]:
        """Each storage of the state that was changed, and its new contents."""
        memories = ((storage, self._memories[address]) for address, (storage, _) in self.state.items())
        return [(storage, memory.whole()) for storage, memory in memories if memory.was_written]

    def value_of(self, item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [self.value_of(each) for each in item]
        if not isinstance(item, Tensor):
            return item
        return self._memories[_address(item)].read(item) if item.numel() else constant(item.detach().numpy())

    def meet(self, tensor: Tensor) -> None:
        super().meet(tensor)
        if (address := _address(tensor)) in self.state and address not in self._memories:
            self._memories[address] = Memory(leaf("input", self.state[address][0].numpy()))

    def _note(self, name: str, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        results = list(result) if isinstance(result, tuple | list) else [result]
        kwargs = {key: item for key, item in kwargs.items() if key != "out"}
        sources = [] if name == "lift_fresh" else _tensors([*args, *kwargs.values()])
        is_fixed = name in _FROM_A_SHAPE | _UNSET or all(self._memories[_address(x)].is_constant for x in sources)
        if func is torch.ops.aten.bernoulli_.float:
            mask, is_fixed = torch.empty_like(result), False
            self.draws.append(partial(func, mask, *args[1:], **kwargs))
            values = [Memory(leaf("input", _storage_of(mask).numpy())).read(mask)]
        elif torch.Tag.nondeterministic_seeded in func.tags:
            raise Unsupported(f"it draws noise of its own, with {name}")
        elif name == "_local_scalar_dense" and isinstance(result, bool):
            return self.assumed.append((self.value_of(args[0]), result))
        elif is_fixed:
            arrays = [each.detach().numpy() if isinstance(each, Tensor) else None for each in results]
            values = [constant(np.zeros_like(array) if name in _UNSET else array) for array in arrays]
        elif name in LOWERINGS:
            named = {key: self.value_of(item) for key, item in kwargs.items()}
            dtype = next(_numpy_dtype(each) for each in results if each is not None)
            values = call_lowering(LOWERINGS[name], func, self.value_of(args), named, dtype)
            values = [values] if isinstance(values, Value) else values
            results += args[3:5] if name == "native_batch_norm" else ()  # which its schema does not own up to
        else:
            super()._note(name, func, args, kwargs, result)
            raise Unsupported(f"it uses {name}, which is left to torch")
        for tensor, value in zip(results, values):
            if isinstance(tensor, Tensor) and tensor.numel():
                self._write(tensor, value, is_fixed)

    def _write(self, tensor: Tensor, value: Value, is_fixed: bool) -> None:
        dtype, size = _numpy_dtype(tensor), tensor.untyped_storage().nbytes() // tensor.element_size()
        memory = self._memories.setdefault(_address(tensor), Memory(constant(0, dtype).expand([size]), True))
        memory.write(tensor, value.cast(dtype).reshape(tensor.shape))
        memory.is_constant &= is_fixed


@contextmanager
def attention_in_steps() -> Iterator[None]:
    """Makes torch's attention layers run as products and a softmax, rather than as one opaque operation."""
    was_fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)

"""Watches the aten operations of a function, its backward pass and its optimiser, while they run as usual."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
from ding_lite.engine.graph import Unsupported, Value, constant, input_from, next_serial
from ding_lite.engine.lowering import LOWERINGS
from ding_lite.engine.memory import StorageContents
from ding_lite.engine.program import Program, needed_by
from ding_lite.utils.sharing import SharedContext

_MOST_BYTES = 1 << 28  # of all the tensors that one call makes
_MOST_OPERATIONS = 20_000
# Operations whose results depend on no input's values: constants, and uninitialised tensors.
_FROM_A_SHAPE = {"ones_like", "zeros_like", "full_like", "new_zeros", "new_ones", "new_full", "zero"}
_UNSET = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(items: Sequence[Any]) -> list[Tensor]:
    """The tensors that are not empty among an operation's arguments or results, including those in lists."""
    flat: list[Any] = []
    for item in items:
        flat += item if isinstance(item, list | tuple) else [item]
    return [item for item in flat if isinstance(item, Tensor) and item.numel()]


def _numpy_dtype(tensor: Tensor) -> np.dtype[Any]:
    return tensor.detach().numpy().dtype


def _storage_of(tensor: Tensor) -> Tensor:
    """A vector over the whole of `tensor`'s storage, sharing its memory."""
    return tensor.new_empty(0).set_(tensor.untyped_storage())


class Observer(TorchDispatchMode):
    """Watches one call of a function, and finds its `state`: the storages that existed before the call.

    Each is copied when it is first used, so that the call can be undone. The function always runs to its end.
    `obstacle` then says why it cannot be compiled, or is None.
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
        # lift_fresh is torch.tensor(), whose argument is new and so is no state.
        arguments = [] if name == "lift_fresh" else _tensors([*args, *kwargs.values()])
        with self._noting_obstacles(name):
            for tensor in arguments:
                self.meet(tensor)
        result = func(*args, **kwargs)
        with self._noting_obstacles(name):
            returned = {_address(tensor): tensor for tensor in _tensors([result])}
            new = {key: tensor for key, tensor in returned.items() if key not in self.state and key not in self._made}
            self._made |= new
            self._bytes += sum(tensor.nbytes for tensor in new.values())
            self._operations += 1
            if self._bytes > _MOST_BYTES or self._operations > _MOST_OPERATIONS:
                raise Unsupported("it is too large to gain from being compiled")
            changes = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
            if not self.obstacle and (new or changes or not isinstance(result, Tensor | list | tuple)):
                self._note(name, func, args, kwargs, result)
        return result

    def meet(self, tensor: Tensor) -> None:
        """Add `tensor`'s storage to `state`, unless the function made it."""
        address = _address(tensor)
        if address not in self._made and address not in self.state:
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
        """Turn an error in observing the operation `name` into an `obstacle`, so that the function itself goes on."""
        try:
            yield
        except Unsupported as obstacle:
            self.obstacle = str(obstacle)
        except Exception:
            self.obstacle = f"it uses {name} in a form that is unknown"


class Recorder(Observer):
    """An `Observer` that also builds the function's graph, whose inputs are the state and dropout's masks."""

    defers_checks = False  # a check is one more `if` on a tensor

    def __init__(self) -> None:
        super().__init__()
        self._draws: list[Callable[[], Any]] = []  # each fills a mask, from torch's generator
        self._guards: list[Value] = []  # each says that an `if` on a tensor goes as it did, or an index is valid
        self.branches = 0  # the `if`s among those
        self._contents: dict[int, StorageContents] = {}

    def program(self, results: Mapping[str, Tensor]) -> Program:
        """What the recorded call did, given the tensors that it returned."""
        for result in results.values():
            self.meet(result)
        outputs = {name: self.value_of(result) for name, result in results.items()}
        writes = [
            (storage.numpy(), self._contents[address].whole())
            for address, (storage, _) in self.state.items()
            if self._contents[address].was_written
        ]
        return Program(outputs, writes, self._guards, self._draws)

    def value_of(self, item: Any) -> Any:
        """An operation's argument with each tensor replaced by its present value in the graph."""
        if isinstance(item, list | tuple):
            return [self.value_of(part) for part in item]
        if not isinstance(item, Tensor):
            return item
        return self._contents[_address(item)].read(item) if item.numel() else constant(item.detach().numpy())

    def meet(self, tensor: Tensor) -> None:
        super().meet(tensor)
        address = _address(tensor)
        if address in self.state and address not in self._contents:
            self._contents[address] = StorageContents(input_from(self.state[address][0].numpy()))

    def _note(self, name: str, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        results = list(result) if isinstance(result, tuple | list) else [result]
        kwargs = {key: item for key, item in kwargs.items() if key != "out"}
        sources = [] if name == "lift_fresh" else _tensors([*args, *kwargs.values()])
        is_constant = name in _FROM_A_SHAPE | _UNSET or all(self._contents[_address(x)].is_constant for x in sources)
        if func is torch.ops.aten.bernoulli_.float:
            is_constant = False
            mask = torch.empty_like(result)
            self._draws.append(partial(func, mask, *args[1:], **kwargs))
            values = [StorageContents(input_from(_storage_of(mask).numpy())).read(mask)]
        elif torch.Tag.nondeterministic_seeded in func.tags:
            raise Unsupported(f"it draws noise of its own, with {name}")
        elif name == "_local_scalar_dense" and isinstance(result, bool):
            condition = self.value_of(args[0]).reshape(())
            self.branches += 1
            self._guards.append(condition if result else ~condition)
            return
        elif is_constant:
            arrays = [output.detach().numpy() if isinstance(output, Tensor) else None for output in results]
            values = [constant(np.zeros_like(array) if name in _UNSET else array) for array in arrays]
        elif name in LOWERINGS:
            named = {key: self.value_of(item) for key, item in kwargs.items()}
            dtype = next(_numpy_dtype(output) for output in results if output is not None)
            values = self._lowered(name, func, self.value_of(args), named, dtype)
            if name == "native_batch_norm":  # it writes its running statistics, though its schema does not say so
                results += args[3:5]
        else:
            super()._note(name, func, args, kwargs, result)
            raise Unsupported(f"it uses {name}, which is left to torch")
        for tensor, value in zip(results, values):
            if isinstance(tensor, Tensor) and tensor.numel():
                self._write(tensor, value, is_constant)

    def _lowered(self, name: str, func: Any, args: Any, kwargs: dict[str, Any], dtype: np.dtype[Any]) -> list[Any]:
        """The operation's results. What it requires is guarded even if they go unused, since torch would raise."""
        first = next_serial()
        values = call_lowering(LOWERINGS[name], func, args, kwargs, dtype)
        values = [values] if isinstance(values, Value) else list(values)
        made = needed_by([value for value in values if value is not None], since=first)
        self._guards += [value.inputs[1] for value in made if value.op == "require"]
        return values

    def _write(self, tensor: Tensor, value: Value, is_constant: bool) -> None:
        dtype = _numpy_dtype(tensor)
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        blank = StorageContents(constant(0, dtype).expand([size]), is_constant=True)
        contents = self._contents.setdefault(_address(tensor), blank)
        contents.write(tensor, value.cast(dtype).reshape(tensor.shape))
        contents.is_constant &= is_constant


@contextmanager
def _unfused_attention() -> Iterator[None]:
    was_fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)


_attention_setting = SharedContext(_unfused_attention)  # torch has one for all threads


def attention_in_steps() -> SharedContext:
    """Makes torch's attention layers run as products and a softmax, rather than as one opaque operation."""
    return _attention_setting

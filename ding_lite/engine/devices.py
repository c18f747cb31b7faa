"""Choosing a device, and moving data to and from it."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify

CPU = torch.device("cpu")
Module = TypeVar("Module", bound=nn.Module)


def chosen_device(name: str | None, cuda: bool, section: str = "policy.") -> torch.device:
    """The device that the options `device` and `cuda` ask for, under the config's `section`.

    A missing GPU is an error if `name` names it. With "auto" or `cuda=True` the run falls back to the CPU.
    """
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise ConfigError(f"{section}device is 'mps', but torch finds no Apple GPU. Use 'auto' or 'cpu'.")
        torch.mps.manual_seed(torch.initial_seed())
        return torch.device(name)
    if name == "cpu" or not (name or cuda):
        return CPU
    if torch.cuda.is_available():
        return _cuda_device(name or "auto", section)
    if name is None:
        notify(f"{section}cuda is True, but torch finds no GPU, so this runs on the CPU.{_what_to_install()}")
    elif name != "auto":
        raise ConfigError(
            f"{section}device is {name!r}, but torch finds no GPU. Use 'auto' or 'cpu'.{_what_to_install()}"
        )
    return CPU


def _cuda_device(name: str, section: str) -> torch.device:
    if not torch.cuda.is_initialized():  # so it had no generators when the run seeded them
        torch.cuda.init()
        torch.cuda.manual_seed_all(torch.initial_seed())
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    count = torch.cuda.device_count()
    if index >= count:
        raise ConfigError(f"{section}device is {name!r}, but the last GPU that torch finds is 'cuda:{count - 1}'.")
    return torch.device("cuda", index)


def _what_to_install() -> str:
    if torch.backends.cuda.is_built():
        return ""
    return (
        f" This torch, {torch.__version__}, was built without CUDA. If there is an NVIDIA GPU, uninstall torch and "
        "install a CUDA build, as https://pytorch.org/get-started/locally shows."
    )


def on_device(array: np.ndarray, device: torch.device) -> Tensor:
    """`array` as a tensor on `device`. On the CPU the two share memory."""
    tensor = torch.from_numpy(array)
    # CUDA takes a copy of the array at once, so the upload need not wait for the GPU's earlier work.
    return tensor if device == CPU else tensor.to(device, non_blocking=device.type == "cuda")


def on_cpu(state: Any) -> Any:
    """Nested dicts and lists, with each tensor on the CPU."""
    if isinstance(state, dict):
        return {key: on_cpu(item) for key, item in state.items()}
    if isinstance(state, list):
        return [on_cpu(item) for item in state]
    return state.cpu() if isinstance(state, Tensor) else state


def cpu_copy(module: Module, device: torch.device) -> Module:
    """A deep copy of `module` on the CPU. Unlike `module.cpu()`, it moves plain tensor and `device` attributes too."""
    replacements: dict[int, Any] = {id(device): CPU}
    for part in module.modules():
        replacements |= {id(item): item.detach().cpu() for item in vars(part).values() if isinstance(item, Tensor)}
    return copy.deepcopy(module, replacements).cpu()


def means_of(values: Sequence[Tensor | float]) -> list[float]:
    """The mean of each tensor or number. Every read from a GPU waits for it, so its tensors are read together."""
    means = [0.0] * len(values)
    on_gpu: dict[int, Tensor] = {}
    for index, value in enumerate(values):
        if isinstance(value, Tensor) and not value.is_cpu:
            on_gpu[index] = value.detach().float().mean()
        elif isinstance(value, Tensor) and value.ndim:
            means[index] = float(value.detach().float().mean())
        else:
            means[index] = float(value)
    if on_gpu:
        for index, mean in zip(on_gpu, torch.stack(list(on_gpu.values())).tolist()):
            means[index] = mean
    return means


def generator_states(device: torch.device) -> dict[str, Tensor]:
    """The state of a GPU's random generator, which dropout draws from, by device type. Empty for the CPU."""
    return {} if device == CPU else {device.type: torch.get_device_module(device).get_rng_state(device)}


def restore_generator(device: torch.device, states: dict[str, Any]) -> None:
    if device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)

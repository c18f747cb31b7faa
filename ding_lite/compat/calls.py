"""Adapters that give ding_lite's entry functions the argument names and return values of DI-engine's."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ding_lite.policy.trained import TrainedPolicy

P = ParamSpec("P")
R = TypeVar("R")


def with_input_cfg(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` so that it also accepts its `cfg` argument as `input_cfg`, DI-engine's name for it."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if "input_cfg" in kwargs and "cfg" not in kwargs:
            kwargs["cfg"] = kwargs.pop("input_cfg")
        return function(*args, **kwargs)

    return call


class PolicyAndStop(TrainedPolicy):
    """A trained policy that also unpacks as `policy, stop`, where `stop` says if `env.stop_value` was reached."""

    def __init__(self, policy: TrainedPolicy) -> None:
        super().__init__(policy._policy, policy.run_dir, policy.checkpoint, policy._wrappers)
        self._stop = bool(self.result and self.result["stop"])

    def __iter__(self) -> Iterator[Any]:
        return iter((self, self._stop))

    def __getitem__(self, index: int) -> Any:
        return tuple(self)[index]

"""Where DI-engine's entry calls differ from ours in what they take and return."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ding_lite.policy.trained import TrainedPolicy

P = ParamSpec("P")
R = TypeVar("R")


def with_input_cfg(function: Callable[P, R]) -> Callable[P, R]:
    """Also take `cfg` by DI-engine's name for it."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if "input_cfg" in kwargs and "cfg" not in kwargs:
            kwargs["cfg"] = kwargs.pop("input_cfg")
        return function(*args, **kwargs)

    return call


class PolicyAndStop(TrainedPolicy):
    """The policy, which also unpacks as `policy, stop`: whether it reached `env.stop_value`."""

    def __init__(self, policy: TrainedPolicy) -> None:
        super().__init__(policy._policy, policy.run_dir, policy.checkpoint, policy._wrappers)
        self._stop = bool(self.result and self.result["stop"])

    def __iter__(self) -> Iterator[Any]:
        return iter((self, self._stop))

    def __getitem__(self, index: int) -> Any:
        return tuple(self)[index]

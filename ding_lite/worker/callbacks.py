"""How users extend a run."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ding_lite.policy.trained import TrainedPolicy
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import ConfigError, brief, nearest
from ding_lite.utils.means import Means
from ding_lite.worker.collector import NO_TRAINING_ENVS, Collecting, add_number

_HOOKS = ("after_collect", "after_update", "after_evaluation")
_RESERVED = ("env_step", "train_iter", "wall_seconds", "eval/return_mean", "eval/return_std", "eval/env_step")


class TrainingEnvs:
    """A run's training envs, in whichever processes they are."""

    def __init__(self, collector: Collecting | None) -> None:
        self._collector = collector

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call this method of each env, and return the results. A batched env's is called once."""
        if self._collector is None:
            raise ConfigError(NO_TRAINING_ENVS)
        return self._collector.call(name, args, kwargs)


class Run:
    """What a callback sees of the run. `policy` predicts with the current weights."""

    def __init__(
        self,
        policy: Any,
        run_dir: Path,
        trained: Callable[[Any, Path], TrainedPolicy] = TrainedPolicy,
        collector: Collecting | None = None,
        logged: dict[str, float] | None = None,
    ) -> None:
        self.policy, self.run_dir, self.envs = trained(policy, run_dir), run_dir, TrainingEnvs(collector)
        self._clock: Clock = policy.clock
        self._logged = {} if logged is None else logged
        self.stopping = False

    @property
    def env_step(self) -> int:
        return self._clock.env_step

    @property
    def train_iter(self) -> int:
        return self._clock.train_iter

    def log(self, /, **values: Any) -> None:
        """Put each number's latest value in the next line of metrics, and so in the report and the trackers."""
        for name, value in values.items():
            if name in _RESERVED:
                raise ConfigError(f"run.log cannot log {name}, which is one of the run's own metrics.")
            add_number(means := Means(), name, value)
            self._logged |= means.take()

    def stop(self) -> None:
        """End the run in good order, with a last evaluation and checkpoint."""
        self.stopping = True


class Callback:
    """Override any of these, and pass an instance in `serial_pipeline(cfg, callbacks=[...])`."""

    def after_collect(self, run: Run, metrics: dict[str, float]) -> None:
        """`metrics` is of this collection: `collect/steps`, `collect/reward_mean` and `info/<key>`, and if an episode
        ended in it, `collect/return_mean`, `collect/length_mean` and `episode_info/<key>`."""

    def after_update(self, run: Run, metrics: dict[str, float]) -> None:
        """`metrics` has this gradient step's losses, as `train/...`."""

    def after_evaluation(self, run: Run, metrics: dict[str, float]) -> None:
        """`metrics` is the line that goes to `metrics.jsonl`."""


Hook = Callable[[Run, dict[str, float]], Any]


def hooks_of(callbacks: Iterable[Callback] | Callback) -> dict[str, list[Hook]]:
    """The methods that the callbacks really define, so that the others cost nothing."""
    hooks: dict[str, list[Hook]] = {name: [] for name in _HOOKS}
    for callback in callbacks if isinstance(callbacks, Iterable) else [callbacks]:
        defined = [
            name
            for name in _HOOKS
            if getattr(type(callback), name, getattr(Callback, name)) is not getattr(Callback, name)
        ]
        for name in set(dir(callback)).difference(_HOOKS):
            if (
                name.startswith(("after_", "on_"))
                and callable(getattr(callback, name))
                and (meant := nearest(name, _HOOKS, 0.7))
            ):
                raise ConfigError(f"{type(callback).__name__}.{name} would never be called. Did you mean {meant}?")
        if not defined:
            raise ConfigError(f"The callback {brief(callback)} must be an object with one of: {', '.join(_HOOKS)}.")
        for name in defined:
            hooks[name].append(getattr(callback, name))
    return hooks

"""Callbacks, by which users' code sees and steers a run."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ding_lite.policy.trained import TrainedPolicy
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import ConfigError, brief, nearest
from ding_lite.utils.means import Means
from ding_lite.worker.collector import NO_TRAINING_ENVS, Collecting, add_number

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
        self, policy: TrainedPolicy, clock: Clock, run_dir: Path, collector: Collecting | None, logged: dict[str, float]
    ) -> None:
        self.policy = policy
        self.run_dir = run_dir
        self.envs = TrainingEnvs(collector)
        self.stopping = False
        self._clock = clock
        self._logged = logged  # waits there for the next line of metrics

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
            means = Means()
            add_number(means, name, value)
            self._logged |= means.take()

    def stop(self) -> None:
        """End the run in good order, with a last evaluation and checkpoint."""
        self.stopping = True


class Callback:
    """Override any of these, and pass an instance in `serial_pipeline(cfg, callbacks=[...])`."""

    def after_collect(self, run: Run, metrics: dict[str, float]) -> None:
        """Called after each collection.

        `metrics` is of this collection: `collect/steps`, `collect/reward_mean` and `info/<key>`, and if an episode
        ended in it, `collect/return_mean`, `collect/length_mean` and `episode_info/<key>`.
        """

    def after_update(self, run: Run, metrics: dict[str, float]) -> None:
        """Called after each gradient step. `metrics` has this gradient step's losses, as `train/...`."""

    def after_evaluation(self, run: Run, metrics: dict[str, float]) -> None:
        """Called after each evaluation. `metrics` is the line that goes to `metrics.jsonl`."""


Hook = Callable[[Run, dict[str, float]], Any]


class Hooks(NamedTuple):
    """The methods that a run's callbacks really define, so that the others cost nothing."""

    after_collect: list[Hook]
    after_update: list[Hook]
    after_evaluation: list[Hook]


class Callbacks(NamedTuple):
    hooks: Hooks
    run: Run


def listed_callbacks(callbacks: Iterable[Callback] | Callback) -> list[Callback]:
    """One callback or several as a list, each of them checked."""
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in listed:
        for name in set(dir(callback)).difference(Hooks._fields):
            if name.startswith(("after_", "on_")) and callable(getattr(callback, name)):
                meant = nearest(name, Hooks._fields, 0.7)
                if meant:
                    raise ConfigError(f"{type(callback).__name__}.{name} would never be called. Did you mean {meant}?")
        if not any(_defines(callback, name) for name in Hooks._fields):
            names = ", ".join(Hooks._fields)
            raise ConfigError(f"The callback {brief(callback)} must be an object with one of: {names}.")
    return listed


def hooks_in(callbacks: Sequence[Callback]) -> Hooks:
    def methods(name: str) -> list[Hook]:
        return [getattr(callback, name) for callback in callbacks if _defines(callback, name)]

    return Hooks(*map(methods, Hooks._fields))


def _defines(callback: object, name: str) -> bool:
    return getattr(type(callback), name, None) not in (None, getattr(Callback, name))

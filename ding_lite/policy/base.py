"""`BasePolicy`: the interface through which a run trains any algorithm, for an env or a language model."""

import json
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Protocol, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.config.schema import Schema
from ding_lite.data.rollout import Rollout
from ding_lite.engine.compiler import Compiler
from ding_lite.engine.devices import chosen_device, on_device
from ding_lite.engine.modes import training_mode
from ding_lite.engine.optimiser import Network, Optimiser
from ding_lite.engine.shard import Shard
from ding_lite.engine.threads import Threads
from ding_lite.model.custom import CustomModule
from ding_lite.model.inputs import Tensors
from ding_lite.policy.settings import PolicyConfig
from ding_lite.policy.typical_step import TypicalStep
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.registry import TRANSFORM_REGISTRY

TRANSFORMS = "rollout_transforms."
"""In a policy's `state_dict`, the prefix of its transforms' entries."""
Metrics = dict[str, Any]
"""An update's metrics by name: numbers, tensors, or functions that give either.

Their means are logged. Under "priority", an update gives each sample's error.
"""


class Spec(Protocol):
    """Describes what a policy was built for: an env's observations and actions, or a pretrained model."""

    def to_plain(self) -> dict[str, Any]: ...

    def fits(self, other: Self) -> bool: ...


class RolloutTransform(nn.Module):
    """Changes each new rollout before it is learnt from, as an exploration bonus does. Its state is checkpointed.

    `TRANSFORM_REGISTRY` lists it under the section of `policy` that turns it on. It is made as `cls(section, policy)`.
    """

    Config: ClassVar[type[Schema]]
    """The schema of the config section that turns this transform on."""
    changes_rewards: ClassVar[bool] = False
    is_needed_for_acting: ClassVar[bool] = False
    """Whether the transform's tensors are sent to collectors and the evaluator, with the policy's weights."""
    carries_over: ClassVar[bool] = True
    """Whether the transform's state is kept by a new run that starts from this policy's weights."""

    def forward(self, rollout: Rollout, policy: "BasePolicy") -> Rollout:
        raise NotImplementedError

    def see_recorded(self, data: Rollout) -> None:
        """Update any statistics from a dataset or demonstrations. It is called once; such data is not transformed."""

    def past_reward_factor(self, rollout: Rollout) -> float:
        """The factor by which to multiply all the rewards learnt from so far, given this new rollout.

        It is 1 unless the rollout shows that the transform had guessed the scale of the rewards wrongly.
        """
        return 1.0

    def begin_evaluation(self) -> None:
        """Called when the present weights are sent to be evaluated."""

    def see_evaluation(self, metrics: Mapping[str, float]) -> None:
        """Called with the metrics of each of training's evaluations."""

    def metrics(self) -> dict[str, float]:
        """The transform's latest metrics by name, which are logged under `collect/`."""
        return {}


class BasePolicy(nn.Module):
    """An algorithm's networks and updates. Whatever it keeps in modules and buffers is checkpointed and resumed."""

    Config: ClassVar[type[PolicyConfig]]
    spec: Spec
    reward_module: nn.Module | None
    """An optional reward model. It is called with each new rollout, and returns the rewards to learn from."""
    custom_argument: str | None = None  # "model" or "encoder", if the user gave a network
    is_heavy = False  # its arithmetic is large enough to gain from several threads
    data_lags = False  # rollouts come from older weights than the learner's, as in a parallel run

    def __init__(
        self, cfg: PolicyConfig, spec: Spec | None, seed: int, custom: CustomModule | None, clock: Clock | None
    ) -> None:
        """A subclass builds its networks for `spec`, around the user's `custom` module if there is one."""
        super().__init__()
        self.cfg = cfg
        self.plan = cfg.data_plan()
        self.clock = clock or Clock()
        self.rng = np.random.default_rng(seed)
        self.device = chosen_device(cfg.device, cfg.cuda)
        self.shard = Shard()  # this learner's part of each batch, if there are several learners
        self.threads = Threads()
        self.typical_step = TypicalStep()
        self.optimisers: list[Optimiser] = []
        self.reward_module = None
        self.rollout_transforms = nn.ModuleDict()
        self.compiler = Compiler(cfg.compile)
        if self.device.type not in ("cpu", "cuda"):
            self.compiler.stay_eager("only the CPU and CUDA have replays")
        elif self.device.type == "cuda" and not cfg.compile:
            self.compiler.stay_eager("CUDA graphs need policy.compile=True")

    @classmethod
    def read_spec(cls, plain: Mapping[str, Any]) -> Spec:
        """Rebuild a spec from the plain dict that `Spec.to_plain` returned."""
        raise NotImplementedError

    def update(self, batch: Any) -> Metrics:
        """Take one gradient step on `batch`, and return the metrics.

        So that it can be compiled, it must run the same operations on every call: it reads no tensor's value in Python,
        and draws no noise.
        """
        raise NotImplementedError

    def phase(self) -> Hashable:
        """A key for the branch that the next `update` takes, such as whether a delayed actor step is due.

        Each value is compiled separately, so `update` may branch on nothing else.
        """
        return None

    def finish_update(self, batch: Any, metrics: Metrics) -> None:
        """A hook that runs uncompiled after each update, as for a rare copy to a target. It may change `metrics`."""

    def minibatches(self, rollout: Rollout) -> Iterator[Any]:
        """Yield the batches for `update` from a new rollout. Only an algorithm with no replay buffer needs it."""
        raise NotImplementedError

    def observe(self, rollout: Rollout) -> Rollout:
        """Update any running statistics from a new rollout, and return the rollout to learn from."""
        return rollout

    def add_transforms(self) -> None:
        """Make the transforms that the config turns on. Call it once the networks are built."""
        sections = dict(self.cfg)
        for name in TRANSFORM_REGISTRY:
            if isinstance(sections.get(name), Schema):
                transform_class = TRANSFORM_REGISTRY.get(name)
                if isinstance(sections[name], transform_class.Config):
                    self.rollout_transforms[name] = transform_class(sections[name], self)

    def active_transforms(self) -> list[RolloutTransform]:
        return [transform for transform in self.rollout_transforms.values() if isinstance(transform, RolloutTransform)]

    def changes_rewards(self) -> bool:
        """Whether a reward module or a transform changes the env's rewards before the policy learns from them."""
        return self.reward_module is not None or any(part.changes_rewards for part in self.active_transforms())

    def correct_past_rewards(self, rollout: Rollout) -> float:
        """Return the factor by which to multiply all the rewards learnt from so far, given this new rollout.

        It is the product of the transforms' `past_reward_factor`, and usually 1.
        """
        return math.prod(transform.past_reward_factor(rollout) for transform in self.active_transforms())

    def transformed(self, rollout: Rollout) -> Rollout:
        """Apply the reward module and the transforms to a new rollout. Datasets and demonstrations skip this.

        Any durations are first converted into typical steps.
        """
        self.typical_step.observe(rollout)
        rollout = self.typical_step.converted(rollout)
        if self.reward_module is not None:
            rollout = rollout.with_reward(self.reward_module(rollout))
        for transform in self.active_transforms():
            rollout = transform(rollout, self)
        return rollout

    def steps_in(self, rollout: Rollout) -> int:
        """The env steps that it took to collect this rollout."""
        return len(rollout)

    def only_for_learning(self) -> list[nn.Module]:
        """The parts that acting does not need, which are not sent to collectors."""
        return []

    def exploration_metrics(self) -> dict[str, float]:
        return {name: value for part in self.active_transforms() for name, value in part.metrics().items()}

    def step(self, batch: Any) -> Metrics:
        """Run one `update`, in training mode and at the scheduled learning rates, and return its metrics."""
        return self._step(self._update_in_training_mode, batch, batch)

    def steps(self, batch: Any, most: int) -> Iterator[Metrics]:
        """`step` on this batch, and perhaps on those after it in its stack, up to `most` in all. Yields their metrics.

        The caller advances the clock after each.
        """
        yield self.step(batch)

    def _step(self, update: Callable[[Any], Metrics], argument: Any, batch: Any) -> Metrics:
        """`update(argument)` is the update on `batch`."""
        self._before_updates()
        metrics = self.run_update(self.compiler, self, update, argument, self.phase())
        self.finish_update(batch, metrics)
        return metrics

    def _before_updates(self) -> None:
        self.threads.adapt()
        share = self.scheduled_share()
        for optimiser in self.optimisers:
            optimiser.schedule(share)

    def scheduled_share(self) -> float:
        """The share of their first learning rates that `learn.lr_scheduler` now gives the optimisers."""
        schedule = self.cfg.learn.lr_scheduler
        return schedule.share_at(self.clock) if schedule else 1.0

    def run_update(
        self, compiler: Compiler, part: nn.Module, update: Callable[[Any], Metrics], batch: Any, phase: Hashable = None
    ) -> Metrics:
        """Run `update(batch)`, compiled if possible. `part` is the module that it trains: this policy or a part."""
        if self.shard.size > 1:
            compiler.stay_eager("several learners share each gradient", ("updates",))
        return cast(Metrics, compiler.update(part, update, batch, phase, self.threads))  # which acts as a dict

    def _update_in_training_mode(self, batch: Any) -> Metrics:
        with training_mode(self):
            return self.update(batch)

    def acting_state(self) -> Tensors:
        """The entries of `state_dict` that acting needs. They share memory with the policy, and are not copies."""
        unneeded = [*self.only_for_learning(), self.reward_module]
        unneeded += [transform for transform in self.active_transforms() if not transform.is_needed_for_acting]
        paths = tuple(f"{path}." for path, module in self.named_modules(remove_duplicate=False) if module in unneeded)
        state = self.state_dict().items()
        return {name: value for name, value in state if not (name.startswith(paths) or name.endswith("_extra_state"))}

    def adam(self, parameters: Iterable[nn.Parameter], learning_rate: float, **options: Any) -> Optimiser:
        """Make an AdamW optimiser with the schedule, clipping and weight decay of `policy.learn`.

        Keep it in an attribute, so that checkpoints include it.
        """
        learn = self.cfg.learn
        self.optimisers.append(
            Optimiser(parameters, learning_rate, learn.grad_clip_value, self.shard, learn.weight_decay, **options)
        )
        return self.optimisers[-1]

    def placed(self, network: Network) -> Network:
        return network.to(self.device)

    def tensor(self, array: np.ndarray) -> Tensor:
        return on_device(array, self.device)

    def tensors(self, arrays: Mapping[str, np.ndarray]) -> Tensors:
        return {key: self.tensor(array) for key, array in arrays.items()}

    def get_extra_state(self) -> Any:
        return json.dumps(self.rng.bit_generator.state)

    def set_extra_state(self, state: Any) -> None:
        self.rng.bit_generator.state = json.loads(state)


@contextmanager
def in_float32() -> Iterator[None]:
    """Make float32 torch's default dtype while networks are built, whatever the user's program has set."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(default)

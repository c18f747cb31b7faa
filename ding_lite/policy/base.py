"""What the learner and the run ask of any algorithm, whether it plays in envs or writes text."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.data.rollout import Rollout
from ding_lite.engine.compiler import Compiler
from ding_lite.engine.devices import chosen_device, on_device
from ding_lite.engine.modes import training_mode
from ding_lite.engine.optimiser import Network, Optimiser
from ding_lite.engine.shard import Shard
from ding_lite.engine.threads import Threads
from ding_lite.model.inputs import Tensors
from ding_lite.policy.settings import PolicyConfig
from ding_lite.rl_utils.schedules import Clock

Metrics = dict[str, Any]
"""Numbers, tensors or functions that give them, by name; the means are logged. Under "priority", an update
 gives each sample's error."""


class Spec(Protocol):
    """What a policy's weights are for: an env's layout, or a pretrained model."""

    def to_plain(self) -> dict[str, Any]: ...

    def fits(self, other: Self) -> bool: ...


class BasePolicy(nn.Module):
    """Whatever it keeps in modules and buffers is checkpointed and resumed. It never knows where it runs."""

    Config: ClassVar[type[PolicyConfig]]
    spec: Spec
    reward_module: nn.Module | None
    """If the algorithm sets one, it is called with each new rollout, and returns the rewards to learn from."""
    custom_argument: str | None = None  # "model" or "encoder", if the user gave a network
    is_heavy = False  # its arithmetic is large enough to gain from several threads
    data_lags = False  # rollouts come from older weights than the learner's, as in a parallel run

    def __init__(self, cfg: PolicyConfig, seed: int, clock: Clock | None) -> None:
        super().__init__()
        self.cfg, self.plan, self.clock = cfg, cfg.data_plan(), clock or Clock()
        self.shard, self.threads, self.rng = Shard(), Threads(), np.random.default_rng(seed)
        self.device = chosen_device(cfg.device, cfg.cuda)
        self.optimisers, self.reward_module = list[Optimiser](), None
        self.compiler = Compiler(cfg.compile)
        if self.device.type not in ("cpu", "cuda"):
            self.compiler.stay_eager("only the CPU and CUDA have replays")
        elif self.device.type == "cuda" and not cfg.compile:
            self.compiler.stay_eager("CUDA graphs need policy.compile=True")

    def update(self, batch: Any) -> Metrics:
        """One gradient step. It reads no tensor's value and draws no noise, so it does the same on every call."""
        raise NotImplementedError

    def phase(self) -> Hashable:
        """The one thing that `update` may branch on, such as whether a delayed step is due."""
        return None

    def finish_update(self, batch: Any, metrics: Metrics) -> None:
        """Plain Python after each update, such as a rare copy to a target. It may change `metrics`."""

    def minibatches(self, rollout: Rollout) -> Iterator[Any]:
        """Without a replay buffer: the batches that `update` should get for this rollout."""
        raise NotImplementedError

    def observe(self, rollout: Rollout) -> Rollout:
        """See new data, and return it as it is to be learnt from."""
        return rollout

    def correct_past_rewards(self, rollout: Rollout) -> float:
        """Returns the factor by which this collection shows all the rewards learnt from so far to have been off."""
        return 1.0

    def rewarded(self, rollout: Rollout) -> Rollout:
        """A collection with the rewards to learn from. Recorded data keeps its own."""
        return rollout if self.reward_module is None else rollout.with_reward(self.reward_module(rollout))

    def steps_in(self, rollout: Rollout) -> int:
        """The env steps that it took to collect."""
        return len(rollout)

    def only_for_learning(self) -> list[nn.Module]:
        """The parts that acting does not need, which are not sent to collectors."""
        return []

    def exploration_metrics(self) -> dict[str, float]:
        return {}

    def step(self, batch: Any) -> Metrics:
        """`update`, at the scheduled learning rates and in training mode."""
        self.threads.adapt()
        if schedule := self.cfg.learn.lr_scheduler:
            for optimiser in self.optimisers:
                optimiser.schedule(schedule.share_at(self.clock))
        metrics = self.run_update(self.compiler, self, self._update_in_training_mode, batch, self.phase())
        self.finish_update(batch, metrics)
        return metrics

    def run_update(
        self, compiler: Compiler, part: nn.Module, update: Callable[[Any], Metrics], batch: Any, phase: Hashable = None
    ) -> Metrics:
        """`update(batch)` of this policy or of a `part` of it, replayed where it can be."""
        if self.shard.size > 1:
            compiler.stay_eager("several learners share each gradient", ("updates",))
        return compiler.update(part, update, batch, phase, self.threads)

    def _update_in_training_mode(self, batch: Any) -> Metrics:
        with training_mode(self):
            return self.update(batch)

    def acting_state(self) -> Tensors:
        """The live tensors that acting may read."""
        unneeded, modules = [*self.only_for_learning(), self.reward_module], self.named_modules(remove_duplicate=False)
        paths = tuple(f"{path}." for path, module in modules if module in unneeded)
        state = self.state_dict().items()
        return {name: value for name, value in state if not (name.startswith(paths) or name.endswith("_extra_state"))}

    def adam(self, parameters: Iterable[nn.Parameter], learning_rate: float, **options: Any) -> Optimiser:
        """An optimiser that follows the schedule, clipping and decay under `learn`. Keep it in an attribute."""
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
    """For building networks, whatever default the user's program has set."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(default)

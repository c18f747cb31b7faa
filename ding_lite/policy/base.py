"""What every algorithm is to the rest of the framework."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.data.hindsight import with_goals_pooled
from ding_lite.data.rollout import Rollout, take
from ding_lite.engine.optimiser import Optimiser
from ding_lite.engine.shard import Shard
from ding_lite.engine.threads import Threads
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.inputs import Inputs, Tensors
from ding_lite.model.outputs import Outputs
from ding_lite.policy.fit import check_fit
from ding_lite.policy.reward_scale import RewardScale
from ding_lite.policy.settings import LrSchedulerConfig, OffPolicyLearnConfig, PolicyConfig
from ding_lite.policy.team import Choose, Team
from ding_lite.rl_utils.schedules import Clock, annealed
from ding_lite.utils.notices import notify

Network = TypeVar("Network", bound=nn.Module)
Metrics = dict[str, Any]
"""Numbers or tensors by name, or functions that give them if asked; the means are logged. Under "priority", an
off-policy update gives each sample's error."""


@dataclass
class Batch:
    """Replayed transitions, ready for a loss. Observations are prepared, and `reward` sums up to `nstep` steps."""

    obs: Tensors
    action: Tensors
    reward: Tensor
    discount: Tensor  # of the value of `next_obs`: γⁿ, or 0 after a true ending
    next_obs: Tensors
    weight: Tensor | None = None
    # In a team whose agents come and go: each row's weight in an actor's loss, and who is there in `next_obs`.
    present: Tensor | None = None
    next_present: Tensor | None = None


def of_the_present(control: Tensor, present: Tensor | None) -> Tensor:
    """The env drops an absent agent's action, so its teammates' critics see zeros."""
    return control if present is None else control * (present > 0)[:, None]


class Policy(nn.Module):
    """An algorithm defines `Config`, `build`, `greedy`, `explore` and `update`; an on-policy one also `minibatches`.

    Whatever it keeps in modules and buffers is checkpointed and resumed. Actions are dicts of "choice" and
    "control" (see `Outputs`). A recurrent policy sets `state_size`, reads `state`, and returns "next_state".
    In a team, all of that is about one agent, and each agent has a row of its own (see `Team`).
    """

    Config: ClassVar[type[PolicyConfig]]
    # A policy that learns from something other than an env names its own kinds of these. See `lm/base.py`.
    Spec: ClassVar[Any] = EnvSpec
    Setup: ClassVar[Any] = None
    Task: ClassVar[Any] = None
    Trained: ClassVar[Any] = None
    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "continuous", "hybrid")
    needs_bounds: ClassVar[bool] = False
    learns_sequences: ClassVar[bool] = False  # `update` then gets (Sequences, weights), not a Batch
    pools_rewards: ClassVar[bool] = False  # a team learns from the sum, where each agent has its own
    log_gap: ClassVar[int] = 1000  # the fewest steps between two lines of metrics
    obs_as_given: ClassVar[bool] = False  # see `Inputs`
    state_size = 0
    data_lags = False  # rollouts come from older weights than the learner's, as in a parallel run

    def __init__(
        self, cfg: Any, spec: Any, seed: int, model: nn.Module | None = None, clock: Clock | None = None
    ) -> None:
        super().__init__()
        self.cfg, self.spec, self.clock = cfg, spec, clock or Clock()
        self.has_custom_model = model is not None
        self.shard, self.threads = Shard(), Threads()
        self.rng = np.random.default_rng(seed)
        if cfg.cuda and not torch.cuda.is_available():
            notify("policy.cuda is True, but torch finds no GPU, so this runs on the CPU.")
        self.device = torch.device("cuda" if cfg.cuda and torch.cuda.is_available() else "cpu")
        self._on_cpu = self.device.type == "cpu"
        with _in_float32():
            self.fit_to_env()
            self.build(model)
        self.eval()

    def fit_to_env(self) -> None:
        cfg, spec = self.cfg, self.spec
        team = self.team = Team(spec, cfg.model.float_images) if getattr(cfg, "multi_agent", False) else None
        self.agents = team.agents if team else 1
        own, sharing = (team.member, (team.agents, team.critics_only)) if team else (spec, (0, []))
        forms = self.obs_as_given, cfg.model.float_images, self.has_custom_model
        self.inputs = self.placed(Inputs(own.obs, cfg.obs_norm, *sharing, *forms))
        self.outputs = self.placed(Outputs(own))
        self.reward_scale = RewardScale(cfg.gamma) if cfg.reward_norm else None
        check_fit(self)

    def build(self, model: nn.Module | None) -> None:
        """Make the networks, each through `placed`, and their optimisers. `model` is the user's own network."""
        raise NotImplementedError

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        """The best action for prepared observations. It must be deterministic and pure torch, to be exported."""
        raise NotImplementedError

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """An action to learn from, for raw observations. Further keys are stored with it."""
        raise NotImplementedError

    def minibatches(self, rollout: Rollout) -> Iterator[Any]:
        """On-policy algorithms only: the batches that `update` should get for this rollout."""
        raise NotImplementedError

    def update(self, batch: Any) -> Metrics:
        """One gradient step."""
        raise NotImplementedError

    @property
    def off_policy(self) -> bool:
        return isinstance(self.cfg.learn, OffPolicyLearnConfig)

    @property
    def env_side(self) -> Team | Outputs:
        """Turns the actions of `for_envs` into the env's."""
        return self.team or self.outputs

    @property
    def env_state_size(self) -> int:
        return self.state_size * self.agents

    def for_envs(self, choose: Choose) -> Choose:
        """`act`, `explore` or `random`, with one row for each env."""
        return partial(self.team.choose, choose) if self.team else choose

    def members(self, obs: Arrays) -> Arrays:
        return self.team.split(obs) if self.team else obs

    @property
    def reward_shape(self) -> tuple[int, ...]:
        return (self.agents,) if self.team and not self.pools_rewards else ()

    @property
    def is_heavy(self) -> bool:
        """Whether its arithmetic is large enough to gain from several threads."""
        width = getattr(self.cfg.model, "critic_head_hidden_size", 0) if hasattr(self, "critic") else 0
        return bool(self.inputs.images) or (width >= 256 and self.cfg.learn.batch_size >= 256)

    def example_rollout(self) -> Rollout:
        """One row, of the shapes and dtypes that a collector gives."""
        obs, flag = self.spec.obs.zeros(1), np.zeros(1, bool)
        action = {key: np.tile(array, self.agents) for key, array in self.example_action().items()}
        reward = np.zeros((1, *self.reward_shape), np.float32)
        return Rollout(obs, action, reward, flag, obs, np.zeros(1, np.int64), flag, flag)

    def rollout_limits(self) -> dict[str, Any]:
        """For the columns of a rollout that hold indices, the lowest value and the first that is too high."""
        return {"action/choice": (0, np.tile(self.outputs.sizes, self.agents))}

    @property
    def layout_in_words(self) -> str:
        return str(self.spec)

    def acting_state(self) -> Tensors:
        """The live tensors that `greedy` and `explore` may read."""
        state = self.state_dict().items()
        return {name: own for name, own in state if isinstance(own, Tensor) and not _only_for_learning(name, own)}

    def example_action(self) -> Arrays:
        """What `explore` gives for one row."""
        state = {"state": np.zeros((1, self.state_size), np.float32)} if self.state_size else {}
        return (
            self.outputs.random(np.random.default_rng(0), take(self.members(self.spec.obs.zeros(1)), np.arange(1)))
            | state
        )

    def exploration_metrics(self) -> dict[str, float]:
        eps = getattr(getattr(self.cfg, "other", None), "eps", None)
        return {"epsilon": eps.at(self.clock.env_step)} if eps else {}

    def random(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """The warm-up's action."""
        return (self.explore(obs, state) if self.state_size else {}) | self.outputs.random(self.rng, obs)

    def act(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """`greedy` for raw observations, in NumPy."""
        with self.acting():
            action = self.greedy(self.prepared(obs), self.tensor_or_none(state))
        return {key: tensor.cpu().numpy() for key, tensor in action.items()}

    def observe(self, rollout: Rollout) -> None:
        """Let the normalisers see new data."""
        obs = rollout.obs
        if self.team:
            self.team.observe(rollout)
            rollout = self.team.members_of(rollout)
            obs = self.team.present_rows(rollout.obs)
        if len(next(iter(obs.values()))):
            self.inputs.observe(with_goals_pooled(obs) if self.cfg.relabels_goals else obs)
        if self.reward_scale and len(rollout):
            self.reward_scale.observe(rollout)

    def steps_in(self, rollout: Rollout) -> int:
        """The env steps that it took to collect."""
        return len(rollout)

    def acting(self) -> AbstractContextManager[Any]:
        """Inference mode is quicker, but a tensor that the user's network kept from it could never be learnt with."""
        self.threads.adapt()
        return torch.no_grad() if self.has_custom_model else torch.inference_mode()

    def scaled(self, reward: np.ndarray) -> np.ndarray:
        return reward * self.reward_scale.factor if self.reward_scale else reward

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array) if self._on_cpu else torch.from_numpy(array).to(self.device)

    def tensor_or_none(self, array: np.ndarray | None) -> Tensor | None:
        return None if array is None else self.tensor(array)

    def noise(self, shape: Sequence[int]) -> Tensor:
        """Standard normal values from the policy's own stream, which envs in this process cannot disturb."""
        return self.tensor(self.drawn(self.rng.standard_normal, shape))

    def drawn(self, draw: Callable[..., np.ndarray], shape: Sequence[int]) -> np.ndarray:
        """`draw`, a method of `rng`, for a batch's rows. Several learners draw what one alone would."""
        return self.shard.part(draw((shape[0] * self.shard.size, *shape[1:]), np.float32))

    def tensors(self, arrays: Mapping[str, np.ndarray]) -> Tensors:
        return {key: self.tensor(array) for key, array in arrays.items()}

    def prepared(self, obs: Mapping[str, np.ndarray]) -> Tensors:
        return self.inputs.forward(self.tensors(obs))

    def placed(self, network: Network) -> Network:
        return network.to(self.device)

    def adam(self, parameters: Iterable[nn.Parameter], learning_rate: float, **options: Any) -> Optimiser:
        """An optimiser that follows `learn.lr_scheduler` and `learn.grad_clip_value`."""
        rate = partial(_scheduled, learning_rate, self.cfg.learn.lr_scheduler, self.clock)
        return Optimiser(parameters, rate, self.cfg.learn.grad_clip_value, self.shard, **options)

    def get_extra_state(self) -> Any:
        team = {"absence_matters": True} if self.team and self.team.absence_matters else {}
        return json.dumps({**self.rng.bit_generator.state, **team})

    def set_extra_state(self, state: Any) -> None:
        own = json.loads(state)
        if own.pop("absence_matters", False) and self.team:
            self.team.absence_matters = True
        self.rng.bit_generator.state = own

    @classmethod
    def can_make(cls, outputs: Outputs) -> bool:
        return outputs.kind in cls.action_kinds and (outputs.bounded or not cls.needs_bounds)


@contextmanager
def _in_float32() -> Iterator[None]:
    """Whatever default the user's program has set."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(default)


def _only_for_learning(name: str, tensor: Tensor) -> bool:
    is_moments = tensor.dtype == torch.float64 and name.endswith("_extra_state")  # a copy, and not needed to act
    return is_moments or name.startswith(("target.", "target_actor.", "critic."))


def _scheduled(learning_rate: float, schedule: LrSchedulerConfig | None, clock: Clock) -> float:
    if schedule is None:
        return learning_rate
    progress = clock.collects / schedule.epoch_num if schedule.epoch_num else clock.fraction or 0.0
    return learning_rate * annealed(schedule.type, 1.0, schedule.min_lr_lambda, progress)

"""`Policy`: the base of every algorithm that plays in envs."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, ClassVar, cast

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from ding_lite.data.dataset import Headings
from ding_lite.data.hindsight import with_goals_pooled
from ding_lite.data.replay import Transitions
from ding_lite.data.rollout import Rollout
from ding_lite.engine.devices import CPU
from ding_lite.engine.modes import eval_mode
from ding_lite.engine.replay import MOST_IN_A_ROW
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import BOUNDS, Arrays, flatten, rows_in
from ding_lite.envs.contract.names import FieldNames
from ding_lite.model.behaviour import Behaviour
from ding_lite.model.custom import CustomModule
from ding_lite.model.inputs import Inputs, Tensors
from ding_lite.model.outputs import Outputs
from ding_lite.model.trunk import Trunk
from ding_lite.policy.base import BasePolicy, Metrics, in_float32
from ding_lite.policy.batches import Batch, Preparer, StoredBatch
from ding_lite.policy.data_plan import Replay
from ding_lite.policy.fit import check_actions, check_parts, check_sizes, mention_doubtful_images
from ding_lite.policy.input_ranges import InputRanges
from ding_lite.policy.plain_attributes import PlainAttributes
from ding_lite.policy.players import Players
from ding_lite.policy.reward_scale import RewardScale
from ding_lite.policy.settings import PolicyConfig
from ding_lite.policy.team import Team
from ding_lite.policy.typical_step import TypicalStep
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import ConfigError


class Policy(BasePolicy):
    """The base class of the algorithms that play in envs. See docs/new-algorithm.md.

    A subclass defines `Config`, `build`, `greedy`, `explore` and `update`.

    An action is a dict: "choice" holds its discrete part and "control" its continuous part (see `Outputs`). A recurrent
    policy sets `state_size`, reads `state`, and returns "next_state". Each row of a batch is one player's: in a team
    each agent has its own (see `Players`).
    """

    Config: ClassVar[type[PolicyConfig]] = PolicyConfig
    spec: EnvSpec
    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "continuous", "hybrid")
    needs_bounds: ClassVar[bool] = False
    obs_as_given: ClassVar[bool] = False  # see `Inputs`
    state_size = 0

    def __init__(
        self,
        cfg: PolicyConfig,
        spec: EnvSpec | None = None,
        seed: int = 0,
        custom: CustomModule | None = None,
        clock: Clock | None = None,
    ) -> None:
        if not isinstance(spec, EnvSpec):
            raise ConfigError("A policy is not made directly. Name it in policy.type, or call create_policy.")
        super().__init__(cfg, spec, seed, custom, clock)
        self.spec = spec
        self.custom_argument = custom.argument if custom else None
        self.obs_columns: Headings = {}  # by field, if it has learnt from a table
        self.action_names: FieldNames = {}
        self.input_ranges = InputRanges(spec.obs)
        with in_float32():
            self.players = Team(spec, cfg) if cfg.is_team else Players(spec)
            self.inputs = self._new_inputs(has_custom_network=custom is not None)
            self.outputs = Outputs(self.players.member)
            self.reward_scale = RewardScale(self.plan.gamma) if cfg.reward_norm else None
            check_actions(type(self), cfg, spec, self.outputs)
            check_sizes(cfg, self.inputs, self.outputs, self.players, custom is not None)
            if cfg.model.float_images is None and not (self.obs_as_given or self.clock.train_iter):
                mention_doubtful_images(self.inputs)
            whole_model = custom.module if custom and custom.argument == "model" and self.takes_whole_model() else None
            self.trunk = Trunk(cfg.model, self.inputs, custom if whole_model is None else None)
            self.prepare = Preparer(self.inputs, self.players, self.reward_scale, self.device)
            self.is_heavy = bool(self.inputs.images)
            internal = {*vars(self), *dir(Policy)}
            self.build(whole_model)
            self._plain_attributes = PlainAttributes(self, internal)
            self.add_transforms()
            keeps_to_the_logs = spec.table and dict(cfg).get("min_support") != 0
            self.logs_support = (
                Behaviour(self.inputs, self.outputs).requires_grad_(False) if keeps_to_the_logs else None
            )
        check_parts(self.to(self.device).eval())

    def _new_inputs(self, has_custom_network: bool) -> Inputs:
        players, float_images = self.players, self.cfg.model.float_images
        if self.obs_as_given and float_images is None:
            float_images = True
        return Inputs(
            players.member.obs,
            self.cfg.obs_norm,
            players.agents,
            players.critics_only,
            as_given=self.obs_as_given,
            float_images=float_images,
            one_hot_always=has_custom_network,
            counts_steps=bool(self.spec.table and self.spec.table["counts_steps"]) and not has_custom_network,
            has_board=bool(self.cfg.model.board),
        )

    @classmethod
    def read_spec(cls, plain: Mapping[str, Any]) -> EnvSpec:
        spec = TypeAdapter(EnvSpec).validate_python(plain)
        for layout in spec.obs.observed, spec.action:
            outside = {BOUNDS} if layout is not spec.action and spec.obs.has_outside_bounds else set()
            if flatten(layout.tree, layout.tree).keys() != layout.fields.keys() - outside:
                raise ValueError("its tree and its fields differ")
        return spec

    @classmethod
    def for_actions(cls, spec: EnvSpec) -> type["Policy"]:
        """The class to use for this env. An algorithm with a separate class for some actions returns that one."""
        return cls

    def takes_whole_model(self) -> bool:
        """Whether a user's `model=` replaces the whole network. If not, it is used as `encoder=` would be."""
        return False

    def build(self, model: nn.Module | None) -> None:
        """Make the networks and their optimisers. `model` is the user's whole network, if `takes_whole_model`.

        Get encoders and heads from `self.trunk`, and pass each network through `placed` to put it on the device.
        """
        raise NotImplementedError

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        """The best action for prepared observations. It must be deterministic and pure torch, to be exported."""
        raise NotImplementedError

    def supported(self, obs: Tensors) -> Tensors:
        """Prepared observations, with a mask of the choices that the logs support if the policy keeps to those."""
        return obs if self.logs_support is None else self.logs_support.masked(obs)

    def deployed(self, obs: Tensors, state: Tensor | None) -> Tensors:
        """`greedy`, as it is evaluated, predicted and exported: within what any logs support."""
        action = self.greedy(self.supported(obs), state)
        if self.logs_support is not None and "control" in action:
            action["control"] = self.logs_support.nearest_supported(obs, action["control"])
        return action

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """The actions to take while collecting training data, with exploration, for a batch of raw observations."""
        raise NotImplementedError

    def inspect(self, obs: Tensors, state: Tensor | None) -> Tensors:
        """The policy's action probabilities and value estimates for prepared observations, by name.

        An algorithm returns those that it has. "probs" is (batch, action heads, choices). "mean" and "std", of
        continuous actions, are (batch, action size). "value" is (batch,). "q" has the shape of "probs" for discrete
        actions, and is (batch,) for the greedy continuous action. Values are in units of the scaled rewards.
        """
        return {}

    def noted_sizes(self) -> dict[str, int]:
        """The name and width of each extra float32 array that `explore` returns, to be stored with the action."""
        return {}

    def random(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """Uniformly random legal actions, for the warm-up before learning starts (`random_collect_size`)."""
        needs_notes = self.state_size or self.noted_sizes()
        return (self.explore(obs, state) if needs_notes else {}) | self.outputs.random(self.rng, obs)

    def draw_noise(self, rows: int) -> Tensors:
        """Draw the random numbers that one `update` needs, for `rows` rows. It finds them in `batch.noise`."""
        return {}

    def minibatches(self, rollout: Rollout) -> Iterator[Any]:
        """Shuffled `Batch`es that hold each step of the rollout once."""
        discount = rollout.discounts(self.plan.gamma).astype(np.float32)
        steps = Transitions(rollout.obs, rollout.action, rollout.reward, discount, rollout.next_obs)
        for rows in np.array_split(self.rng.permutation(len(rollout)), -(-len(rollout) // self.plan.batch_size)):
            yield from self.prepare.transitions(steps.select(self.shard.part(rows)))

    def step(self, batch: Any) -> Metrics:
        if isinstance(batch, StoredBatch):
            if self.device == CPU and "updates" not in self.compiler.obstacles and not batch.was_read:
                batch.arrays.noise = self.draw_noise(len(batch.arrays.reward))
                return self._step(self._update_stored, batch.arrays, batch)
            batch = batch.prepared
        if isinstance(batch, Batch):
            batch.noise = self.draw_noise(len(batch.reward))
        return super().step(batch)

    def updates_in_a_row(self) -> int:
        """How many of the next updates can be made before the rate or `phase` changes, or `finish_update` acts.

        A user's subclass may run Python anywhere, so it gets one at a time.
        """
        is_built_in = type(self).__module__.startswith("ding_lite.algorithms.")
        schedule, clock = self.cfg.learn.lr_scheduler, self.clock
        later = replace(clock, train_iter=clock.train_iter + MOST_IN_A_ROW)
        rate_moves = schedule is not None and schedule.share_at(later) != schedule.share_at(clock)
        return MOST_IN_A_ROW if is_built_in and not rate_moves else 1

    def steps(self, batch: Any, most: int) -> Iterator[Metrics]:
        stack = getattr(batch, "stack", None)
        count = min(most, stack.left, self.updates_in_a_row()) if stack and self.device == CPU else 1
        if stack is None or count == 1 or "updates" in self.compiler.obstacles:
            yield self.step(batch)
            return
        is_stored = isinstance(batch, StoredBatch)
        update, first = (self._update_stored, batch.arrays) if is_stored else (self._update_in_training_mode, batch)
        if is_stored:
            first.noise = self.draw_noise(stack.rows)
        made = []
        if repeat := self.compiler.repeater(self, first, self.phase()):
            batches = stack.next_batches(count)
            if is_stored and first.noise:
                noises = [first.noise, *(self.draw_noise(stack.rows) for _ in range(count - 1))]
                batches.noise = {name: torch.stack([noise[name] for noise in noises]) for name in first.noise}
            self._before_updates()
            made = repeat(batches, count)
        for metrics in made:
            self.finish_update(batch, cast(Metrics, metrics))
            yield cast(Metrics, metrics)
        if not made:
            yield self._step(update, first, batch)

    def _update_stored(self, stored: Batch) -> Metrics:
        return self._update_in_training_mode(self.prepare.prepared(stored))

    def observe(self, rollout: Rollout) -> Rollout:
        """Update the observation and reward normalisers from a new rollout, and return the rollout.

        Acting and gradient steps never change the normalisers.
        """
        self.players.observe(rollout)
        self.input_ranges.observe(self.players.without_absent_values(rollout.obs))
        rows, source = self.players.rows_of(rollout), self.plan.source
        if rows_in(obs := self.players.live_only(rows.obs)):
            self.inputs.observe(with_goals_pooled(obs) if isinstance(source, Replay) and source.hindsight else obs)
        if self.reward_scale and len(rows):
            self.reward_scale.observe(rows)
        return rollout

    def correct_past_rewards(self, rollout: Rollout) -> float:
        factor = super().correct_past_rewards(rollout)
        if self.reward_scale and factor != 1:
            self.reward_scale.rescale(factor)
        return factor

    def act(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """`deployed` for raw observations, in NumPy."""
        return self.infer(type(self).deployed, obs, state)

    def infer(self, method: Callable[..., Tensors], obs: Arrays, *columns: np.ndarray | None) -> Arrays:
        """Run the torch `method(self, prepared obs, *columns)` on NumPy inputs, and return NumPy arrays.

        It runs without gradients, and compiled if possible. `columns` are further arguments, such as the recurrent
        state. They and the results have a row for each observation.
        """
        self.threads.adapt()
        results = self.compiler.act(self, _on_raw, method, dict(enumerate(columns)) | obs, self.threads)
        return results or self.infer_eagerly(method, obs, *columns)

    @torch.no_grad()  # not inference mode: a tensor that a layer kept from that could never be learnt with
    def infer_eagerly(self, method: Callable[..., Tensors], obs: Arrays, *columns: np.ndarray | None) -> Arrays:
        tensors = (None if column is None else self.tensor(column) for column in columns)
        return {key: x.cpu().numpy() for key, x in method(self, self.prepared(obs), *tensors).items()}

    @contextmanager
    def not_learning(self) -> Iterator[None]:
        """A context for computing an update's targets: no gradient, no dropout and no new batch-norm statistics."""
        with torch.no_grad(), eval_mode(self):
            yield

    def prepared(self, obs: Mapping[str, np.ndarray]) -> Tensors:
        return self.inputs(self.tensors(obs))

    def noise(self, shape: Sequence[int], uniform: bool = False) -> Tensor:
        """Draw a tensor of standard normal noise, or with `uniform` of values from 0 to 1.

        Parallel learners each get their part of what a single learner would draw.
        """
        draw: Any = self.rng.random if uniform else self.rng.standard_normal
        return self.tensor(self.shard.part(draw((shape[0] * self.shard.size, *shape[1:]), np.float32)))

    def get_extra_state(self) -> Any:
        learnt: dict[str, Any] = {"absence_matters": True} if self.players.absence_matters else {}
        if self.obs_columns:
            learnt["obs_columns"] = self.obs_columns
        if self.inputs.names or self.action_names:
            learnt["names"] = [self.inputs.names, self.action_names]
        learnt["input_ranges"] = self.input_ranges.state()
        if self.typical_step.count:
            learnt["typical_step"] = asdict(self.typical_step)
        if attributes := self._plain_attributes.changed_in(self):
            learnt["attributes"] = attributes
        return json.dumps({**self.rng.bit_generator.state, **learnt})

    def set_extra_state(self, state: Any) -> None:
        super().set_extra_state(state)
        learnt = json.loads(state)
        self.players.absence_matters |= "absence_matters" in learnt
        vars(self.typical_step).update(asdict(TypicalStep(**learnt.get("typical_step", {}))))
        self.obs_columns |= _as_tuples(learnt.get("obs_columns", {}))
        obs_names, action_names = map(_as_tuples, learnt.get("names", [{}, {}]))
        self.inputs.names.update(obs_names | self.inputs.names)  # the env's present names win
        self.action_names.update(action_names | self.action_names)
        self.input_ranges.restore(learnt.get("input_ranges"))
        self._plain_attributes.restore(self, learnt.get("attributes", {}))


def _as_tuples(names: Mapping[str, Sequence[str]]) -> FieldNames:
    return {key: tuple(listed) for key, listed in names.items()}


def _on_raw(policy: Policy, method: Callable[..., Tensors], columns: dict[Any, Any]) -> Tensors:
    """Prepare the raw observation in `columns`, and call `method` with it and the other columns.

    An observation's fields have their names as keys, and the other columns have numbers.
    """
    return method(policy, policy.inputs(columns), *(column for key, column in columns.items() if type(key) is int))

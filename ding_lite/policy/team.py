"""Multi-agent support: a step of a team of A agents becomes A consecutive rows, for one agent's networks.

That is all that makes an algorithm multi-agent. The agents share weights, and each is told its own index.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ding_lite.data.rollout import Rollout
from ding_lite.envs.contract.actions import ActionLayout
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import MASK, Arrays, Field, ObsLayout, flatten
from ding_lite.envs.contract.mask_parts import mask_part_keys
from ding_lite.model.inputs import image_axes
from ding_lite.model.outputs import Outputs
from ding_lite.policy.players import Constant, Players
from ding_lite.policy.settings import PolicyConfig
from ding_lite.utils.errors import ConfigError

AGENT_STATE = "agent_state"
GLOBAL_STATE = "global_state"
AGENT_INDEX = "agent_index"
AGENT_PRESENT = "agent_present"


class Team(Players):
    def __init__(self, spec: EnvSpec, cfg: PolicyConfig) -> None:
        agents = spec.obs.agents
        fields = spec.obs.fields
        if not agents:
            raise ConfigError(
                f"A team's observation is a dict with {AGENT_STATE!r} of shape (agents, ...), "
                f"but this env has {spec.obs}."
            )
        if spec.obs.sequences:
            raise ConfigError(f"{spec.obs.sequences[0].label} is a Sequence, which a team's networks cannot read.")
        self.count = self.agents = agents
        self.reward_shape = () if cfg.pools_rewards else (agents,)
        # The fields that have a row for each agent. All the agents see the others alike.
        self._separate = {key for key, field in fields.items() if len(field.shape) > 1 and field.shape[0] == agents}
        if MASK in fields and MASK not in self._separate:
            raise ConfigError(
                f"obs['action_mask'] has shape {fields[MASK].shape}, but a team's needs one row for each of its "
                f"{agents} agents."
            )
        mask_parts = set(mask_part_keys(spec.obs))
        if mask_parts and not (spec.action.is_single_agents_space and mask_parts <= self._separate):
            raise ConfigError(
                f"A team's obs['action_mask'] must be one array with a row for each of its {agents} agents. It may "
                "have parts only where action_space is one agent's, and each part then has those rows."
            )
        if AGENT_INDEX in fields:
            raise ConfigError(
                f"obs[{AGENT_INDEX!r}] is the name under which each agent is told its index. Rename yours."
            )
        agent_fields = {key: field.one_row if key in self._separate else field for key, field in fields.items()}
        self.critics_only = [key for key in fields if key.partition("/")[0] == GLOBAL_STATE]
        # With no global state, critics read all the agents' states together, unless those are images.
        self._pools_states = (
            not self.critics_only and image_axes(agent_fields[AGENT_STATE], cfg.model.float_images) is None
        )
        if self._pools_states:
            agent_fields[GLOBAL_STATE] = replace(fields[AGENT_STATE], label=f"obs[{GLOBAL_STATE!r}]")
            self.critics_only = [GLOBAL_STATE]
        agent_fields[AGENT_INDEX] = Field(f"obs[{AGENT_INDEX!r}]", (), "float32", (agents,), (0,))
        self._layout = spec.action
        action = _action_of_one(spec.action, agents)
        if MASK in agent_fields and math.prod(agent_fields[MASK].shape) != action.choices:
            raise ConfigError(
                f"obs['action_mask'] has shape {fields[MASK].shape}, but it must be {(agents, action.choices)}."
            )
        tree = {key: key for key in agent_fields if not (key == MASK and spec.obs.has_outside_mask)}
        super().__init__(EnvSpec(ObsLayout(tree, agent_fields), action))
        # Where the env declares the whole team's action, it is decoded whole, since agents' bounds may differ.
        self._whole = None if spec.action.is_single_agents_space else Outputs(spec)
        self._separate.add(MASK)  # also where the env has no mask, but `predict` is given one
        self._has_absences = AGENT_PRESENT in fields and fields[AGENT_PRESENT].shape in ((agents,), (agents, 1))

    def __str__(self) -> str:
        """Say how the env was read as a team, since its spaces alone can leave that in doubt."""
        tree = self._layout.tree
        if type(tree) is dict and self._whole:
            return (
                f"A team of {self.agents}, in which the first takes {self.member.action}. "
                f"Its rows are, in this order: {', '.join(map(str, tree))}."
            )
        return f"A team of {self.agents}, in which each takes {self.member.action}."

    def split(self, obs: Mapping[str, Any], constant: Constant = np.asarray) -> dict[str, Any]:
        """Turn per-agent fields, (B, A, ...), and shared fields, (B, ...), into (B·A, ...), and add `agent_index`.

        It repeats and broadcasts by indexing and adding, which work on arrays, on tensors and in an export alike.
        """
        agents = self.agents
        once_for_each = constant(np.zeros(agents, np.int64))
        fields = {**obs, GLOBAL_STATE: obs[AGENT_STATE]} if self._pools_states else obs
        by_agent = {key: x if key in self._separate else x[:, None][:, once_for_each] for key, x in fields.items()}
        zeros = obs[AGENT_STATE].reshape(-1, agents, math.prod(obs[AGENT_STATE].shape[2:]))[:, :, 0] * 0  # (B, A)
        by_agent[AGENT_INDEX] = zeros + constant(np.arange(agents, dtype=np.float32))
        return {key: x.reshape(-1, *x.shape[2:]) for key, x in by_agent.items()}

    def live(self, obs: Arrays) -> np.ndarray | None:
        if not self._has_absences:
            return None
        flags = obs[AGENT_PRESENT] != 0
        if AGENT_PRESENT in self._separate:
            return np.asarray(flags[:, 0])
        return np.asarray(flags[np.arange(len(flags)), obs[AGENT_INDEX].astype(int)])

    def without_absent_values(self, obs: Arrays) -> Arrays:
        if not self._has_absences:
            return obs
        is_present = obs[AGENT_PRESENT].reshape(-1, self.count) != 0
        rows = np.flatnonzero(is_present.any(1))
        stand_ins = np.where(is_present, np.arange(self.count), is_present.argmax(1)[:, None])[rows]
        own = set(self._separate) - {AGENT_PRESENT}
        return {key: x[rows[:, None], stand_ins] if key in own else x[rows] for key, x in obs.items()}

    def observe(self, rollout: Rollout) -> None:
        """Set `absence_matters` once an absent agent has been rewarded, or has joined."""
        if self._has_absences and not self.absence_matters:
            is_absent = rollout.obs[AGENT_PRESENT].reshape(len(rollout), -1) == 0
            is_present_next = rollout.next_obs[AGENT_PRESENT].reshape(len(rollout), -1) != 0
            is_rewarded = rollout.reward.reshape(len(rollout), -1) != 0
            self.absence_matters = bool((is_absent & (is_present_next | is_rewarded)).any())

    def rows_of(self, rollout: Rollout) -> Rollout:
        """The rollout as if each agent had an env of its own. Unless `absence_matters`, leaving ends its episode."""
        agents = self.agents
        reward = rollout.reward
        rows = Rollout(
            obs=self.split(rollout.obs),
            action=self.rows(rollout.action),
            reward=reward.ravel() if reward.ndim == 2 else reward.repeat(agents),
            terminated=rollout.terminated.repeat(agents),
            next_obs=self.split(rollout.next_obs),
            env_id=(rollout.env_id[:, None] * agents + np.arange(agents)).ravel(),
            first=rollout.first.repeat(agents),
            done=rollout.done.repeat(agents),
            duration=None if rollout.duration is None else rollout.duration.repeat(agents),
        )
        now, later = self.live(rows.obs), self.live(rows.next_obs)
        if now is None or later is None or self.absence_matters:
            return rows
        rows = replace(rows, terminated=rows.terminated | ~later, done=rows.done | ~later)
        return rows if now.all() else rows.select(np.flatnonzero(now))

    def decode(self, action: Mapping[str, Any], constant: Constant = np.asarray, obs: Any = None) -> dict[str, Any]:
        if self._whole:
            return self._whole.decode(action, constant)
        return self._by_agent(super().decode(self.rows(action), constant))

    def decode_spread(self, mean: np.ndarray, spread: np.ndarray, obs: Arrays) -> Arrays:
        if self._whole:
            whole = self.joined({"mean": mean, "spread": spread})
            return self._whole.decode_spread(whole["mean"], whole["spread"], obs)
        return self._by_agent(super().decode_spread(mean, spread, obs))

    def _by_agent(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {key: x.reshape(-1, self.agents, *x.shape[1:]) for key, x in fields.items()}


def _action_of_one(layout: ActionLayout, agents: int) -> ActionLayout:
    """One agent's action layout, from the env's. Raises unless all the agents' actions have one form."""
    tree = layout.tree
    fields = layout.fields
    if layout.is_single_agents_space:
        return layout
    members = []
    if type(tree) is not str and len(tree) == agents:
        for branch in tree.values() if type(tree) is dict else tree:
            branch_fields = {key: fields[key] for key in flatten(branch, branch)}
            members.append(replace(layout, tree=branch, fields=branch_fields))
    elif type(tree) is str:
        field = fields[tree]
        lows, highs = (np.reshape(bound, (agents, -1)).tolist() for bound in (field.low, field.high))
        for low, high in zip(lows, highs):
            row = replace(field, shape=field.shape[1:], low=tuple(low), high=tuple(high))
            members.append(replace(layout, fields={tree: row}))
    if len({_form(member) for member in members}) != 1:
        raise ConfigError(
            f"The {agents} agents share a network, so they need actions of one form, but the env takes {layout}. "
            f"If that is one agent's space, declare Tuple([space] * {agents}). Where an agent has fewer choices than "
            "another, declare the most, and rule out the rest with obs['action_mask']."
        )
    return members[0]


def _form(layout: ActionLayout) -> tuple[Any, ...]:
    """What must match for agents to share a network: each field's numbers of choices, or which bounds are finite."""
    return tuple(
        field.sizes if field.kind == "discrete" else tuple(np.isfinite(np.subtract(field.high, field.low)))
        for field in layout.fields.values()
    )

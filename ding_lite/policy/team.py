"""A team as rows: each step of A agents becomes A rows, one after another, which one agent's networks can take.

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

OWN, GLOBAL, INDEX, PRESENT = "agent_state", "global_state", "agent_index", "agent_present"


class Team(Players):
    def __init__(self, spec: EnvSpec, cfg: PolicyConfig) -> None:
        agents, fields = spec.obs.agents, spec.obs.fields
        if not agents:
            raise ConfigError(
                f"A team's observation is a dict with {OWN!r} of shape (agents, ...), but this env has {spec.obs}."
            )
        if spec.obs.sequences:
            raise ConfigError(f"{spec.obs.sequences[0].label} is a Sequence, which a team's networks cannot read.")
        self.count = self.agents = agents
        self.reward_shape = () if cfg.pools_rewards else (agents,)
        self._separate = {key for key, field in fields.items() if len(field.shape) > 1 and field.shape[0] == agents}
        if MASK in fields and MASK not in self._separate:
            raise ConfigError(
                f"obs['action_mask'] has shape {fields[MASK].shape}, but a team's needs one row for each of its "
                f"{agents} agents."
            )
        if (parts := mask_part_keys(spec.obs)) and not (spec.action.is_one_members and self._separate >= set(parts)):
            raise ConfigError(
                f"A team's obs['action_mask'] must be one array with a row for each of its {agents} agents. It may "
                "have parts only where action_space is one agent's, and each part then has those rows."
            )
        if INDEX in fields:
            raise ConfigError(f"obs[{INDEX!r}] is the name under which each agent is told its index. Rename yours.")
        seen = {key: field.one_row if key in self._separate else field for key, field in fields.items()}
        self.critics_only = [key for key in fields if key.partition("/")[0] == GLOBAL]
        self._pools_states = not self.critics_only and image_axes(seen[OWN], cfg.model.float_images) is None
        if self._pools_states:
            seen[GLOBAL], self.critics_only = replace(fields[OWN], label=f"obs[{GLOBAL!r}]"), [GLOBAL]
        seen[INDEX] = Field(f"obs[{INDEX!r}]", (), "float32", (agents,), (0,))
        action, self._layout = _action_of_one(spec.action, agents), spec.action
        if MASK in seen and math.prod(seen[MASK].shape) != (choices := action.choices):
            raise ConfigError(f"obs['action_mask'] has shape {fields[MASK].shape}, but it must be {(agents, choices)}.")
        tree = {key: key for key in seen if not (key == MASK and spec.obs.has_outside_mask)}
        super().__init__(EnvSpec(ObsLayout(tree, seen), action))
        # Each agent's bounds are its own.
        self._whole = None if spec.action.is_one_members else Outputs(spec)
        self._separate.add(MASK)  # also one that only `predict` is given
        self._has_absences = PRESENT in fields and fields[PRESENT].shape in ((agents,), (agents, 1))

    def __str__(self) -> str:
        """How the env was read, since a space alone can leave that in doubt."""
        tree, rows = self._layout.tree, ""
        if type(tree) is dict and self._whole:
            rows = f" Its rows are, in this order: {', '.join(map(str, tree))}."
        return f"A team of {self.agents}, in which {'the first' if rows else 'each'} takes {self.member.action}.{rows}"

    def split(self, obs: Mapping[str, Any], constant: Constant = np.asarray) -> dict[str, Any]:
        """(B, A, ...) and shared (B, ...) as (B·A, ...)."""
        agents, everyone = self.agents, constant(np.zeros(self.agents, np.int64))
        shared = {**obs, GLOBAL: obs[OWN]} if self._pools_states else obs
        each = {key: x if key in self._separate else x[:, None][:, everyone] for key, x in shared.items()}
        first_number = obs[OWN].reshape(-1, agents, math.prod(obs[OWN].shape[2:]))[:, :, 0]
        each[INDEX] = first_number * 0 + constant(np.arange(agents, dtype=np.float32))
        return {key: x.reshape(-1, *x.shape[2:]) for key, x in each.items()}

    def live(self, obs: Arrays) -> np.ndarray | None:
        if not self._has_absences:
            return None
        flags = obs[PRESENT] != 0
        return np.asarray(
            flags[:, 0] if PRESENT in self._separate else flags[np.arange(len(flags)), obs[INDEX].astype(int)]
        )

    def observe(self, rollout: Rollout) -> None:
        """Absence matters once an absent agent has been rewarded, or has joined."""
        if self._has_absences and not self.absence_matters:
            now, later = (obs[PRESENT].reshape(len(rollout), -1) != 0 for obs in (rollout.obs, rollout.next_obs))
            self.absence_matters = bool((~now & (later | (rollout.reward.reshape(len(now), -1) != 0))).any())

    def rows_of(self, rollout: Rollout) -> Rollout:
        """Unless absence matters, leaving ends an agent's episode."""
        agents, reward = self.agents, rollout.reward
        rows = Rollout(
            self.split(rollout.obs),
            self.rows(rollout.action),
            reward.ravel() if reward.ndim == 2 else reward.repeat(agents),
            rollout.terminated.repeat(agents),
            self.split(rollout.next_obs),
            (rollout.env_id[:, None] * agents + np.arange(agents)).ravel(),
            rollout.first.repeat(agents),
            rollout.done.repeat(agents),
        )
        now, later = self.live(rows.obs), self.live(rows.next_obs)
        if now is None or later is None or self.absence_matters:
            return rows
        rows = replace(rows, terminated=rows.terminated | ~later, done=rows.done | ~later)
        return rows if now.all() else rows.select(np.flatnonzero(now))

    def decode(self, action: Mapping[str, Any], constant: Constant = np.asarray) -> dict[str, Any]:
        if self._whole:
            return self._whole.decode(action, constant)
        fields = super().decode(self.rows(action), constant)
        return {key: x.reshape(-1, self.agents, *x.shape[1:]) for key, x in fields.items()}


def _action_of_one(layout: ActionLayout, agents: int) -> ActionLayout:
    tree, fields = layout.tree, layout.fields
    if layout.is_one_members:
        return layout
    if type(tree) is not str and len(tree) == agents:
        branches = list(tree.values() if type(tree) is dict else tree)
        each = [{key: fields[key] for key in flatten(branch, branch)} for branch in branches]
        members = [replace(layout, tree=branch, fields=part) for branch, part in zip(branches, each)]
    elif type(tree) is str:
        field = fields[tree]
        lows, highs = (np.reshape(bound, (agents, -1)).tolist() for bound in (field.low, field.high))
        parts = (replace(field, shape=field.shape[1:], low=tuple(a), high=tuple(b)) for a, b in zip(lows, highs))
        members = [replace(layout, fields={tree: part}) for part in parts]
    else:
        members = []
    if len({_form(member) for member in members}) != 1:
        raise ConfigError(
            f"The {agents} agents share a network, so they need actions of one form, but the env takes {layout}. "
            f"If that is one agent's space, declare Tuple([space] * {agents}). Where an agent has fewer choices than "
            "another, declare the most, and rule out the rest with obs['action_mask']."
        )
    return members[0]


def _form(layout: ActionLayout) -> tuple[Any, ...]:
    """What a network must know of these actions."""
    return tuple(
        field.sizes if field.kind == "discrete" else tuple(np.isfinite(np.subtract(field.high, field.low)))
        for field in layout.fields.values()
    )

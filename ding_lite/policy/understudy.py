"""What plays a policy's past selves."""

import copy
from typing import Any

import numpy as np
import torch

from ding_lite.policy.env_policy import Policy
from ding_lite.rl_utils.schedules import Clock


class SnapshotPolicy:
    """One copy of the policy, which takes each past self's weights in turn, so that all share its recordings.

    It explores as at the end of a run, so a snapshot plays alike whenever it is asked.
    """

    def __init__(self, policy: Policy, rng: np.random.Generator) -> None:
        assert policy.pool
        self._source, self._pool = policy, policy.pool
        shared: dict[int, Any] = {id(part): None for part in (policy.pool, policy.reward_module, *policy.optimisers)}
        shared |= {id(policy.rng): rng, id(policy.clock): Clock(env_step=2**62), id(policy.threads): policy.threads}
        self.policy = copy.deepcopy(policy, shared)
        self.policy.compiler.is_private = policy.compiler.is_private
        self._weights = self.policy.state_dict(keep_vars=True)

    @torch.no_grad()
    def become(self, slot: int | None) -> Policy:
        """With None, the policy as it is now."""
        for name, value in (self._source.acting_state() if slot is None else self._pool.weights_in(slot)).items():
            if name in self._weights:
                self._weights[name].copy_(value)
        return self.policy

"""What the algorithms that imitate recorded actions share."""

import numpy as np
from torch import Tensor

from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_actor_critic import ActorNetwork
from ding_lite.policy.batches import Batch
from ding_lite.policy.env_policy import Policy
from ding_lite.rl_utils.distributions import pick


class Imitation(Policy):
    actor: ActorNetwork  # whose output is logits and then controls

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        outputs, output = self.outputs, self.actor(obs)
        action = {"control": output[:, outputs.choices :]} if outputs.controls else {}
        return action | ({"choice": self._logits(output, obs).argmax(2)} if outputs.choices else {})

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """Choices are drawn, and controls have no spread to draw from."""
        action = self.act(obs, state)
        if self.outputs.choices:
            probs = self.infer(Imitation.inspect, obs)["probs"]
            action["choice"] = (probs / self.rng.exponential(size=probs.shape)).argmax(2)
        return action

    def inspect(self, obs: Tensors, state: Tensor | None = None) -> Tensors:
        outputs, output = self.outputs, self.actor(obs)
        found = {"mean": output[:, outputs.choices :]} if outputs.controls else {}
        return found | ({"probs": self._logits(output, obs).softmax(2)} if outputs.choices else {})

    def mismatch(self, batch: Batch, power: int) -> Tensor:
        """For each row: the cross-entropy of its choices, plus Σ|error|^power of its controls."""
        outputs, output, parts = self.outputs, self.actor(batch.obs), []
        if outputs.choices:
            parts.append(-pick(self._logits(output, batch.obs).log_softmax(2), batch.action["choice"]).sum(1))
        if outputs.controls:
            parts.append((output[:, outputs.choices :] - batch.action["control"]).abs().pow(power).sum(1))
        return sum(parts[1:], parts[0])

    def _logits(self, output: Tensor, obs: Tensors) -> Tensor:
        return self.outputs.legal(self.outputs.by_head(output[:, : self.outputs.choices]), obs)

"""What BC and IQL share: an actor that learns to imitate a dataset's actions."""

import numpy as np
from torch import Tensor

from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_actor_critic import ActorNetwork
from ding_lite.policy.batches import Batch
from ding_lite.policy.env_policy import Policy
from ding_lite.rl_utils.distributions import pick


class Imitation(Policy):
    actor: ActorNetwork  # its output is the choices' logits, and then the controls

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        output = self.actor(obs)
        action = {}
        if self.outputs.controls:
            action["control"] = output[:, self.outputs.choices :]
        if self.outputs.choices:
            action["choice"] = self._logits(output, obs).argmax(2)
        return action

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """Sample the discrete actions. Continuous ones are greedy, since the actor learns no deviation."""
        action = self.act(obs, state)
        if self.outputs.choices:
            probs = self.infer(Imitation.inspect, obs)["probs"]
            action["choice"] = (probs / self.rng.exponential(size=probs.shape)).argmax(2)
        return action

    def inspect(self, obs: Tensors, state: Tensor | None = None) -> Tensors:
        output = self.actor(obs)
        estimates = {}
        if self.outputs.controls:
            estimates["mean"] = output[:, self.outputs.choices :]
        if self.outputs.choices:
            estimates["probs"] = self._logits(output, obs).softmax(2)
        return estimates

    def imitation_loss(self, batch: Batch, power: int) -> Tensor:
        """Each row's loss, (B,): the cross-entropy of its choices, plus Σ|error|^power over its controls."""
        outputs = self.outputs
        output = self.actor(batch.obs)
        parts = []
        if outputs.choices:
            parts.append(-pick(self._logits(output, batch.obs).log_softmax(2), batch.action["choice"]).sum(1))
        if outputs.controls:
            parts.append((output[:, outputs.choices :] - batch.action["control"]).abs().pow(power).sum(1))
        return sum(parts[1:], parts[0])

    def _logits(self, output: Tensor, obs: Tensors) -> Tensor:
        return self.outputs.legal(self.outputs.by_head(output[:, : self.outputs.choices]), obs)

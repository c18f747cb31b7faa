"""The policy that always takes one action. It is a run's policy where the env finds the learner no better than that."""

import numpy as np
from torch import Tensor, nn

from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.inputs import Tensors
from ding_lite.policy.env_policy import Policy


class FixedActionPolicy(Policy):
    """Stands in for `learner`, in the same env. Every element of its action has the env's own `value`."""

    def __init__(self, learner: Policy, value: float) -> None:
        model = learner.cfg.model.model_construct(float_images=learner.cfg.model.float_images)  # it has no layers
        cfg = learner.cfg.model_copy(update={"model": model, "compile": False})
        super().__init__(cfg, learner.spec, clock=learner.clock)
        fields = {key: np.full((1, *field.shape), value) for key, field in self.outputs.layout.fields.items()}
        self.inputs.names, self.action_names = learner.inputs.names, learner.action_names
        self.input_ranges = learner.input_ranges
        self._action = self.tensors(self.outputs.encode(fields))

    def build(self, model: nn.Module | None) -> None:
        """There is nothing to learn."""

    def add_transforms(self) -> None:
        """Nor are there rollouts to change."""

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        rows = next(iter(obs.values())).shape[0]
        return {part: action.expand(rows, -1) for part, action in self._action.items()}

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        return self.act(obs, state)

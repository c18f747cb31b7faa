"""QMIX's network: the agents' shared Q-network, and the mixer that combines their values into the team's."""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn.functional import elu

from ding_lite.config.schema import Width
from ding_lite.model.layers import MLP
from ding_lite.model.memory import MemoryType
from ding_lite.model.outputs import Outputs
from ding_lite.model.q_network import RecurrentQConfig, RecurrentQNetwork
from ding_lite.model.trunk import Trunk


class QMixModelConfig(RecurrentQConfig):
    lstm_type: MemoryType = "gru"
    dueling: bool = False
    mixer: bool = True
    """False sums the agents' values instead, which is VDN (Sunehag et al. 2018)."""
    mixer_hidden_size: Width = 32
    """The width of the mixer's hidden layer."""


class Mixer(nn.Module):
    """QMIX's mixer: combines the agents' Q-values, (B, values), into the team's value, (B, 1).

    B is the number of env steps, and the observations have a row for each agent, (B·agents, ...). The mixing weights
    come from the state and are never negative, so the team's value rises with every agent's.
    """

    def __init__(self, trunk: Trunk, values: int, cfg: QMixModelConfig) -> None:
        super().__init__()
        hidden = cfg.mixer_hidden_size
        self.encoder = trunk.for_critic((64,))
        self._agents = trunk.inputs.agents
        self._sizes = [values * hidden, hidden, hidden, 1]  # of the two mixing layers' weights and biases
        self.weights = MLP([self.encoder.width, 2 * hidden, sum(self._sizes)], cfg)

    def forward(self, values: Tensor, obs: Mapping[str, Tensor]) -> Tensor:
        state = self.encoder(obs).unflatten(0, (-1, self._agents)).mean(1)
        first, bias, second, state_value = self.weights(state).split(self._sizes, 1)
        hidden = elu((values.unsqueeze(2) * first.abs().unflatten(1, (values.shape[1], -1))).sum(1) + bias)
        return (hidden * second.abs()).sum(1, keepdim=True) + state_value


class QMixNetwork(RecurrentQNetwork):
    def __init__(self, trunk: Trunk, outputs: Outputs, cfg: QMixModelConfig) -> None:
        super().__init__(trunk, outputs.choices, cfg)
        self._values = trunk.inputs.agents * len(outputs.sizes)
        self.mixer = Mixer(trunk, self._values, cfg) if cfg.mixer else None

    def mixed(self, chosen: Tensor, obs: Mapping[str, Tensor]) -> Tensor:
        """The team's value, (steps, 1), from the Q-values of the agents' chosen actions, (steps·agents, heads)."""
        values = chosen.reshape(-1, self._values)
        return values.sum(1, keepdim=True) if self.mixer is None else self.mixer(values, obs)

"""The recurrent layer."""

from typing import Literal

import torch
from torch import Tensor, nn

from ding_lite.utils.resources import require_memory

MemoryType = Literal["gru", "lstm"]


class Memory(nn.Module):
    """A GRU or LSTM over B sequences of L steps, laid end to end as (B·L, width), from a state of (B, state_size).

    With `skip`, the features also go around it, so that it need hold only what must be remembered. With `agents`,
    each step has that many rows, and the state a row for each agent.
    """

    def __init__(self, width: int, kind: MemoryType, skip: bool, agents: int = 1) -> None:
        super().__init__()
        require_memory(5 * 4 * 8 * width**2, f"A recurrent layer of width {width:,}", "Make the encoder narrower.")
        self.cell = nn.GRUCell(width, width) if kind == "gru" else nn.LSTMCell(width, width)
        self.state_size = width * (1 if kind == "gru" else 2)
        self._width = width
        self._is_gru = kind == "gru"
        self._skip = skip
        self._agents = agents

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Run the layer from `state`. Returns its outputs, (sequences·steps, width), and the last state."""
        if features.shape[0] == state.shape[0]:
            output, state = self._step(features, state)
        else:
            shape = (len(state) // self._agents, -1, self._agents * self._width)  # (B, L, all agents' features)
            outputs = []
            for step in features.reshape(shape).unbind(1):
                output, state = self._step(step.reshape(-1, self._width), state)
                outputs.append(output.view(shape))
            output = torch.cat(outputs, 1).view(-1, self._width)
        if self._skip:
            output = output + features
        return output, state

    def _step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if self._is_gru:
            state = self.cell(features, state)
            return state, state
        hidden, cell = self.cell(features, state.chunk(2, 1))
        return hidden, torch.cat([hidden, cell], 1)

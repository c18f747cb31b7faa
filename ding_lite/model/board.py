"""The encoder for a game's board."""

import torch
from torch import Tensor, nn

from ding_lite.model.layers import MLP
from ding_lite.model.settings import BoardConfig, ModelConfig
from ding_lite.utils.errors import ConfigError


class BoardEncoder(nn.Module):
    """(B, rows, columns, planes) → (B, width): one convolution, whose window may hang over each edge by one cell.

    It is a gather and a dense layer, which on so few cells is several times as fast as `Conv2d`, and can be compiled.
    """

    windows: Tensor

    def __init__(self, shape: tuple[int, ...], board: BoardConfig, cfg: ModelConfig) -> None:
        super().__init__()
        rows, columns, planes = shape
        if board.window > min(rows, columns):
            raise ConfigError(f"policy.model.board.window is {board.window}, but the board is {rows} by {columns}.")
        # Each number's place in the flat board, from 1. Place 0 stands for all that lies outside.
        places = nn.functional.pad(torch.arange(1, rows * columns * planes + 1).view(shape), (0, 0, 1, 1, 1, 1))
        windows = places.unfold(0, board.window, 1).unfold(1, board.window, 1)
        self.register_buffer("windows", windows.flatten(), persistent=False)
        self._window_size = planes * board.window**2
        self.width = windows.shape[0] * windows.shape[1] * board.filters
        self.filters = MLP([self._window_size, board.filters], cfg, activate_last=True)

    def forward(self, x: Tensor) -> Tensor:
        flat = torch.cat([x.new_zeros(x.shape[0], 1), x.flatten(1)], 1)
        return self.filters(flat[:, self.windows].reshape(-1, self._window_size)).reshape(-1, self.width)

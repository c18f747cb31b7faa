"""The options under `policy.model` that all networks share."""

from typing import Any, Literal

from pydantic import field_validator
from torch import nn

from ding_lite.config.schema import Count, Schema

Activation = Literal["relu", "tanh", "elu", "gelu", "silu", "leakyrelu"]


class ModelConfig(Schema):
    encoder_hidden_size_list: list[Count] | None = None
    """Widths of the encoder's layers; by default the algorithm's own choice. Where the whole observation is an
    image, the first three are the convolutions' channels and the last is the width of the layer after them."""
    activation: Activation = "relu"
    """A name, or one of these modules of `torch.nn`."""
    obs_shape: Count | list[Count] | None = None
    """Not needed, since sizes come from the env. If given, it is checked against the env."""
    action_shape: Count | list[Count] | None = None
    """Not needed either, and checked in the same way."""
    agent_num: Count | None = None
    """The same, for a team."""
    agent_obs_shape: Count | list[Count] | None = None
    """The same, for one agent's `agent_state`."""
    global_obs_shape: Count | list[Count] | None = None
    """The same, for one agent's `global_state`."""

    @field_validator("activation", mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        """A name is kept rather than the module, because a checkpoint holds no code."""
        if isinstance(value, nn.Module):
            value = type(value)
        return value.__name__.lower() if isinstance(value, type) else value.lower() if isinstance(value, str) else value

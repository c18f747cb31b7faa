"""The options under `policy.model` that all networks share."""

import inspect
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator
from torch import nn

from ding_lite.config.schema import Count, Decay, Schema, Width

Activation = Literal["relu", "tanh", "elu", "gelu", "silu", "leakyrelu"]


class BoardConfig(Schema):
    filters: Width = 64
    """Patterns that are looked for at every place."""
    window: Count = 3
    """The side of the square of cells that each sees."""


class ModelConfig(Schema):
    encoder_hidden_size_list: Annotated[list[Width], Field(max_length=1000)] | None = None
    """Widths of the encoder's layers; by default the algorithm's own choice. Where the whole observation is an
    image, the first three are the convolutions' channels and the last is the width of the layer after them."""
    activation: Activation = "relu"
    """A name, or one of these modules of `torch.nn`."""
    norm_type: Literal["LN", "BN"] | None = None
    """Layer norm or batch norm in each built-in hidden layer, before its activation."""
    dropout: Decay = 0.0
    """The share of each built-in dense hidden layer's outputs that is dropped in learning, but never in acting."""
    residual: bool = False
    """Each built-in dense hidden layer that is as wide as its input adds that input to its output."""
    float_images: bool | None = None
    """Whether an array of floats that has an image's shape is one. If not, it is standardised and goes through the MLP,
    as bars × assets × features should. By default its [bounds decide](algorithms.md#images-and-tables)."""
    board: BoardConfig | None = None
    """Read a small array of (rows, columns, planes) as a game's board, through one convolution before the other
    layers; `dict()` turns it on."""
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
            usual = getattr(nn, type(value).__name__, None) is type(value) and not value.state_dict()
            if usual and any(getattr(value, key, None) != default for key, default in _arguments(type(value)).items()):
                raise ValueError("an activation's own arguments cannot be set; use model= for that")
            value = type(value)
        return value.__name__.lower() if isinstance(value, type) else value.lower() if isinstance(value, str) else value


class AtomsConfig(Schema):
    n_atom: int = Field(default=51, ge=2, le=65_536)
    """The number of values that a return may take."""
    v_min: float = -5.0
    """The lowest of them, at the start. With `reward_norm`, returns are about 1 in size."""
    v_max: float = 5.0
    """The highest."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.v_min >= self.v_max:
            raise ValueError("v_min must be less than v_max")
        return self


def _arguments(kind: type) -> dict[str, Any]:
    """The defaults of those that change the result."""
    parameters = inspect.signature(kind).parameters.values()
    return {arg.name: arg.default for arg in parameters if arg.default is not arg.empty and arg.name != "inplace"}

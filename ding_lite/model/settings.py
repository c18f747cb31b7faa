"""The options under `policy.model` that all networks share."""

import inspect
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator
from torch import nn

from ding_lite.config.schema import Count, Decay, Schema, Width

Activation = Literal["relu", "tanh", "elu", "gelu", "silu", "leakyrelu"]


class BoardConfig(Schema):
    filters: Width = 64
    """The number of the convolution's filters."""
    window: Count = 3
    """The side of the square of cells that each filter sees."""


class ModelConfig(Schema):
    encoder_hidden_size_list: Annotated[list[Width], Field(max_length=1000)] | None = None
    """Widths of the encoder's layers; by default the algorithm's own choice. Where the whole observation is an
    image, the first three are the convolutions' channels and the last is the width of the layer after them."""
    activation: Activation = "relu"
    """The activation of the built-in hidden layers: a name, or the matching module of `torch.nn`."""
    norm_type: Literal["LN", "BN"] | None = None
    """Layer norm or batch norm in each built-in hidden layer, before its activation."""
    dropout: Decay = 0.0
    """The share of each built-in dense hidden layer's outputs that is dropped in learning, but never in acting."""
    residual: bool = False
    """Each built-in dense hidden layer that is as wide as its input adds that input to its output."""
    float_images: bool | None = None
    """Whether an array of floats that has an image's shape is one. If not, it is standardised and goes through the MLP,
    as bars × assets × features should. By default its [bounds decide](networks.md#images-and-tables)."""
    board: BoardConfig | None = None
    """Read a small array of (rows, columns, planes) as a game's board, through one convolution before the other
    layers; `dict()` turns it on."""
    obs_shape: Count | list[Count] | None = None
    """The observation's shape. It is read from the env; a stated one is only checked."""
    action_shape: Count | list[Count] | None = None
    """The action's size. It is read from the env; a stated one is only checked."""
    agent_num: Count | None = None
    """The team's size. It is read from the env; a stated one is only checked."""
    agent_obs_shape: Count | list[Count] | None = None
    """The shape of one agent's `agent_state`. It is read from the env; a stated one is only checked."""
    global_obs_shape: Count | list[Count] | None = None
    """The shape of one agent's `global_state`. It is read from the env; a stated one is only checked."""

    @field_validator("activation", mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        """Turn an activation's module or class into its name, because a checkpoint holds no code."""
        if isinstance(value, nn.Module):
            if _has_changed_arguments(value):
                raise ValueError("an activation's own arguments cannot be set; use model= for that")
            value = type(value)
        if isinstance(value, type):
            value = value.__name__
        return value.lower() if isinstance(value, str) else value


class AtomsConfig(Schema):
    n_atom: int = Field(default=51, ge=2, le=65_536)
    """The number of atoms: the evenly spaced values that a return may take."""
    v_min: float = -5.0
    """The lowest atom at the start. With `reward_norm`, returns are about 1 in size."""
    v_max: float = 5.0
    """The highest atom at the start."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.v_min >= self.v_max:
            raise ValueError("v_min must be less than v_max")
        return self


def _has_changed_arguments(activation: nn.Module) -> bool:
    """Whether a weightless activation of `torch.nn` was made with an argument that changes its result."""
    kind = type(activation)
    if getattr(nn, kind.__name__, None) is not kind or activation.state_dict():
        return False
    for argument in inspect.signature(kind).parameters.values():
        has_default = argument.default is not argument.empty
        if has_default and argument.name != "inplace" and getattr(activation, argument.name, None) != argument.default:
            return True
    return False

"""Random network distillation (Burda et al. 2019)."""

from collections.abc import Mapping

from torch import Tensor, nn

from ding_lite.envs.contract.layout import ObsLayout
from ding_lite.model.inputs import Inputs
from ding_lite.model.layers import initialise_orthogonally
from ding_lite.model.sets import WithItems
from ding_lite.model.settings import ModelConfig
from ding_lite.model.trunk import Encoder

_WIDTHS = (128, 128)
_FEATURES = 64


class _Embedding(nn.Module):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.encoder = Encoder(inputs.for_actor, ModelConfig(), _WIDTHS)
        self.output = nn.Linear(self.encoder.width, _FEATURES)
        initialise_orthogonally(self)

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        features = self.encoder(obs)
        return self.output(features.whole if isinstance(features, WithItems) else features)


class RandomDistillation(nn.Module):
    """RND's novelty of raw observations, (batch,): the error in predicting a fixed random network's features.

    The error is large for observations that are new.

    It standardises the observations itself, whether or not the policy does.
    """

    def __init__(self, layout: ObsLayout, float_images: bool | None) -> None:
        super().__init__()
        self.inputs = Inputs(layout, normalise=True, float_images=float_images)
        self.target = _Embedding(self.inputs).requires_grad_(False)
        self.predictor = _Embedding(self.inputs)

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        prepared = self.inputs(obs)
        return (self.predictor(prepared) - self.target(prepared)).square().mean(1)

"""`trader`: forecasts each asset's next return from what stands out from luck, and trades it with a no-trade band.

The forecast is a regression. Its candidate terms are each feature, each product of two, and the mean of a few small
networks. A term is used only if it is significant, so with nothing to find the forecast is 0, and the policy is flat.
"""

import warnings
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ding_lite.config import ConfigError
from ding_lite.policy import EnvDataConfig, EnvDataPolicy, LearnConfig, ModelConfig
from dizoo.trading.band import best_band, best_position
from dizoo.trading.regression import fit_slopes, fit_terms
from dizoo.trading.training_bars import TrainingBars

_USE_DQN = "For an algorithm that learns from the env's steps, use dizoo/trading/dqn_config.py."
_WIDTHS = [32]
_MOST_DEVIATIONS = 5.0  # of a feature
_UPDATES_BETWEEN_FITS = 100
_CHANCE_OF_AN_ASSETS_OWN_TERM = 0.02  # that noise gives one to any asset of a portfolio
# The networks would overlook a few columns of the user's among all the price features. So those columns are enlarged,
# to this size together, and each price feature must earn its weights against a penalty of this many standard errors.
_SIZE_OF_USERS_COLUMNS, _PENALTY = 12.0, 1.0
_ROWS_AT_ONCE, _EXPLAINED_BARS = 20_000, 500


class TraderModelConfig(ModelConfig):
    activation: Literal["silu"] = "silu"
    norm_type: None = None
    dropout: Literal[0] = 0
    residual: Literal[False] = False
    float_images: None = None
    board: None = None


class TraderLearnConfig(LearnConfig):
    search_space = dict(learning_rate=(1e-3, 3e-2), weight_decay=[0.0, 0.1, 1.0])
    batch_size: int = Field(default=256, ge=1, le=10_000_000)
    learning_rate: float = Field(default=0.01, gt=0, allow_inf_nan=False)
    """Adam's step size."""
    weight_decay: float = Field(default=0.1, ge=0, allow_inf_nan=False)
    ignore_done: Literal[False] = False


class TraderConfig(EnvDataConfig):
    networks: int = Field(default=4, ge=2, le=100)
    """The number of networks that are averaged. Each leaves out one stretch of the bars, on which it is judged."""
    compile: bool | None = True
    model: TraderModelConfig = TraderModelConfig()
    learn: TraderLearnConfig = TraderLearnConfig()


class TraderBatch(NamedTuple):
    features: Tensor  # (B, features), standardised
    returns: Tensor  # (B,), in units of the volatility
    may_learn: Tensor  # (networks, B): 0 where the row is in that network's held-out stretch


class Networks(nn.Module):
    """Several MLPs side by side, from (B, features) to (networks, B). Each starts at an output of 0."""

    gain: Tensor  # (features,): multiplies the inputs

    def __init__(self, count: int, widths: list[int]) -> None:
        super().__init__()
        layers = list(pairwise([*widths, 1]))
        self.weights = nn.ParameterList(torch.empty(count, *layer) for layer in layers)
        self.biases = nn.ParameterList(torch.empty(count, 1, width) for _, width in layers)
        self.register_buffer("gain", torch.ones(widths[0]))
        self.reset()

    @torch.no_grad()
    def reset(self) -> None:
        for weight, bias in zip(self.weights, self.biases):
            weight.normal_(std=weight.shape[1] ** -0.5)
            bias.zero_()
        self.weights[-1].zero_()

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.gain
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases)):
            x = (nn.functional.silu(x) if layer else x) @ weight + bias
        return x[..., 0]


class TraderPolicy(EnvDataPolicy):
    """An observation holds each asset's features, and then each asset's position. All assets share one forecast."""

    Config = TraderConfig
    cfg: TraderConfig
    action_kinds = ("discrete", "continuous")

    mean: Tensor  # (features,): with `scale`, standardises them
    scale: Tensor
    products: Tensor  # with `network_weight`, the shared forecast; see `Terms`
    network_weight: Tensor
    own_slopes: Tensor  # (all the assets' features, assets): with `own_offsets`, what one asset of a portfolio adds
    own_offsets: Tensor
    volatility: Tensor  # (assets,): turns a forecast into a return
    band: Tensor
    shorting: Tensor  # with `risk`, as in `Frictions`
    risk: Tensor
    lowest: Tensor
    is_resized: Tensor

    def build(self, model: nn.Module | None) -> None:
        if self.custom_argument:
            raise ConfigError(f"trader has no place for {self.custom_argument}=. {_USE_DQN}")
        self._assets = assets = len(self.outputs.sizes) or self.outputs.controls
        shapes = list(self.inputs.shapes.values())
        if len(shapes) != 1 or len(shapes[0]) != 1 or shapes[0][0] % assets or shapes[0][0] <= assets:
            raise ConfigError(f"trader is for env.type='trading', but this env has {self.spec}.")
        features = shapes[0][0] // assets - 1
        widths = self.cfg.model.encoder_hidden_size_list
        self.networks = self.placed(Networks(self.cfg.networks, [features, *(_WIDTHS if widths is None else widths)]))
        self.optimiser = self.adam(self.networks.parameters(), self.cfg.learn.learning_rate)
        buffers = dict(
            mean=torch.zeros(features),
            scale=torch.ones(features),
            products=torch.zeros(features + 1, features + 1),
            network_weight=torch.zeros(()),
            own_slopes=torch.zeros(assets * features, assets),
            own_offsets=torch.zeros(assets),
            volatility=torch.ones(assets),
            band=torch.zeros(()),
            shorting=torch.zeros(()),
            risk=torch.ones(()),
            lowest=torch.tensor(0.0 if self.outputs.sizes and self.outputs.sizes[0] == 2 else -1.0),
            is_resized=torch.tensor(False),
        )
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def take_data(self, data: TrainingBars | None) -> None:
        if not isinstance(data, TrainingBars):
            raise ConfigError(
                f"trader knows only TradingEnv's observations and actions, and this env has others. {_USE_DQN}"
            )
        if data.has_other_rewards:
            warnings.warn(
                "trader learns from the prices and costs alone. Your env's own step applies to its orders, but any "
                f"change that it makes to the rewards is not learnt from. {_USE_DQN}",
                stacklevel=1,
            )
        self._bars = data
        ends = [
            [data.features[data.asset == asset].min(0), data.features[data.asset == asset].max(0)]
            for asset in range(self._assets)
        ]
        self.input_ranges.observe({"obs": np.hstack([*ends, np.tile([[data.lowest], [1]], self._assets)])})
        self.typical_observations = {"obs": data.observations(_EXPLAINED_BARS)}
        self._mean = data.features.mean(0, dtype=float).astype(np.float32)
        deviation = data.features.std(0, dtype=float)
        self._scale = (1 / np.where(deviation > 1e-6 * np.abs(self._mean), deviation, np.inf)).astype(np.float32)
        self._features = ((data.features - self._mean) * self._scale).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        self._stretch = data.bar * self.cfg.networks // (data.bar.max() + 1)
        self._set(lowest=data.lowest)

    def draw_batch(self) -> TraderBatch:
        if not np.array_equal(self.mean.cpu(), self._mean):
            # Loaded networks may have learnt from any of these bars, and could then not be judged on them.
            self.networks.reset()
            users_gain = self.networks.gain[self._bars.built_in_features :]
            users_gain.fill_(_SIZE_OF_USERS_COLUMNS / max(len(users_gain), 1) ** 0.5)
            self._set(mean=self._mean, scale=self._scale)
        rows = self.rng.integers(len(self._features), size=self.cfg.learn.batch_size)
        may_learn = self._stretch[rows] != np.arange(self.cfg.networks)[:, None]
        arrays = self._features[rows], self._bars.returns[rows], may_learn
        return TraderBatch(*(self.tensor(array.astype(np.float32)) for array in arrays))

    def update(self, batch: TraderBatch) -> dict[str, Any]:
        loss = ((self.networks(batch.features) - batch.returns).square() * batch.may_learn).mean()
        from_prices = self.networks.weights[0][:, : self._bars.built_in_features]
        group_lasso = (from_prices.square().sum(2) + 1e-8).sqrt().sum(1).mean()
        penalty = _PENALTY / len(self._features) ** 0.5 * group_lasso
        return self.optimiser.step(loss + penalty, network_loss=loss, penalty=penalty)

    def finish_update(self, batch: TraderBatch, metrics: dict[str, Any]) -> None:
        done = self.clock.train_iter + 1
        is_last = self.clock.fraction == 1 or done == self.clock.max_train_iter
        if done == 1 or done % _UPDATES_BETWEEN_FITS == 0 or is_last:
            self._fit()

    def greedy(self, obs: dict[str, Tensor], state: Tensor | None) -> dict[str, Tensor]:
        [row] = obs.values()
        held = row[:, -self._assets :]
        held = torch.where(self.is_resized, held.sign(), held)
        forecast = self._forecast(row[:, : -self._assets])
        low = best_position(forecast - self.band, self.shorting, self.risk)
        high = best_position(forecast + self.band, self.shorting, self.risk)
        position = held.maximum(low).minimum(high).maximum(self.lowest).clamp(max=1)
        if self.outputs.sizes:
            side = (position > 0.5).float() - (position < -0.5).float()
            return {"choice": (side - self.lowest).long()}
        return {"control": 2 * (position - self.lowest) / (1 - self.lowest) - 1}

    def _forecast(self, raw: Tensor) -> Tensor:
        """Each asset's next return, (B, assets), from all the assets' features."""
        x = ((raw.reshape(-1, len(self.mean)) - self.mean) * self.scale).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        z = torch.cat([torch.ones_like(x[:, :1]), x], 1)
        shared = (z @ self.products * z).sum(1) + self.network_weight * self.networks(x).mean(0)
        own = x.reshape(-1, len(self.own_slopes)) @ self.own_slopes + self.own_offsets
        return (shared.reshape(-1, self._assets) + own) * self.volatility

    def _fit(self) -> None:
        """Fit the regression to all the bars, with the networks as they are now, and choose the band for it."""
        bars = self._bars
        terms = fit_terms(self._features, bars.returns, bars.bar, bars.built_in_features, self._held_out_outputs())
        forecast = terms.forecast
        if self._assets > 1:
            forecast = forecast + self._fit_each_assets_own_terms(bars.returns - forecast)
        volatility = np.bincount(bars.asset, bars.volatility) / np.bincount(bars.asset)
        # An observation does not show the volatility of its time, so the policy goes by each asset's mean.
        seen, expected = forecast * volatility[bars.asset], forecast * bars.volatility
        self._set(
            products=terms.products,
            network_weight=terms.networks,
            volatility=volatility,
            band=best_band(seen, expected, bars.frictions, bars.lowest, is_discrete=bool(self.outputs.sizes)),
            shorting=bars.frictions.shorting,
            risk=bars.frictions.risk,
            is_resized=bars.is_resized or bool(self.outputs.sizes),
        )

    def _fit_each_assets_own_terms(self, residual: np.ndarray) -> np.ndarray:
        """Regress what the shared forecast misses of each asset on all the assets' features. Returns that forecast."""
        features = np.concatenate(np.split(self._features, self._assets), 1)
        chance = _CHANCE_OF_AN_ASSETS_OWN_TERM / self._assets
        fits = [fit_slopes(features, part, np.arange(len(part)), chance) for part in np.split(residual, self._assets)]
        slopes, offsets = np.column_stack([slopes for slopes, _ in fits]), np.array([offset for _, offset in fits])
        self._set(own_slopes=slopes, own_offsets=offsets)
        return np.asarray((features @ slopes + offsets).T.ravel())

    @torch.no_grad()
    def _held_out_outputs(self) -> np.ndarray:
        """For each row, the output of the one network that has not learnt from it."""
        parts = np.array_split(self._features, -(-len(self._features) // _ROWS_AT_ONCE))
        outputs = np.concatenate([self.networks(self.tensor(part)).cpu().numpy() for part in parts], 1)
        return np.asarray(outputs[self._stretch, np.arange(len(self._stretch))])

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            self.get_buffer(name).copy_(torch.as_tensor(value))

"""Converts between a policy's actions and an env's, and applies action masks.

A policy sees every action space as up to two parts, for a batch of B rows. "choice", (B, K), holds an index from 0 for
each of K discrete elements, the heads, which have up to N choices each. "control", (B, D), holds D continuous numbers,
for which [-1, 1] spans the env's bounds. Unbounded controls pass unscaled. Shares, and bounds that move, are in
`controls`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.envs.contract.action_bounds import bounds_in
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import MASK, Arrays, rows_in
from ding_lite.envs.contract.mask_parts import mask_part_keys
from ding_lite.model.controls import (
    controls_of_shares,
    controls_within_bounds,
    neutral_action,
    shares_of,
    spread_of_shares,
    within_bounds,
)
from ding_lite.rl_utils.distributions import ILLEGAL, ActionDistribution
from ding_lite.utils.errors import ConfigError

_MOST_CHOICES = 1_000_000


class _FieldCode(NamedTuple):
    """How one field of the env's action is made from the policy's: `action[part][:, columns] * radius + offset`."""

    part: str  # "choice" or "control"
    columns: slice
    offset: np.ndarray  # a choice's lowest value, or the centre of a control's bounds
    radius: np.ndarray  # half the distance between a control's bounds; choices use neither this nor the bounds
    low: np.ndarray
    high: np.ndarray


class Outputs(nn.Module):
    """An env's action space as a policy sees it: K discrete heads of up to N choices each, and D controls.

    `sizes` holds each head's number of choices, `choices` their total, and `controls` is D.
    """

    column: Tensor  # (K, N): where each head's choices are among a network's outputs
    padding: Tensor  # (K, N): true past the end of a head that has fewer than N choices

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        self.layout = spec.action
        self.sizes: list[int] = []
        self.controls = 0
        self.bounded = True  # whether every control has finite bounds
        self._codes: dict[str, _FieldCode] = {}
        for key, field in spec.action.fields.items():
            low, high = (bound.ravel() for bound in field.bounds)
            if field.kind == "discrete":
                columns = slice(len(self.sizes), len(self.sizes) + len(low))
                self._codes[key] = _FieldCode("choice", columns, low.astype(int), np.ones_like(low), low, high)
                self.sizes += field.sizes
            else:
                is_bounded = np.isfinite(low) & np.isfinite(high)
                self.bounded &= bool(is_bounded.all())
                # Halved first, so that the widest finite bounds do not overflow.
                half_low, half_high = np.where(is_bounded, low, -1) / 2, np.where(is_bounded, high, 1) / 2
                self._codes[key] = _FieldCode(
                    part="control",
                    columns=slice(self.controls, self.controls + len(low)),
                    offset=(half_high + half_low).astype(field.dtype),
                    radius=(half_high - half_low).astype(field.dtype),
                    low=low.astype(field.dtype),
                    high=high.astype(field.dtype),
                )
                self.controls += len(low)
        self._has_choice_offsets = any(code.offset.any() for code in self._codes.values() if code.part == "choice")
        self.choices = sum(self.sizes)
        if self.choices > _MOST_CHOICES:
            raise ConfigError(f"The env takes {spec.action}: {self.choices:,} choices, above the limit of a million.")
        # Heads of different sizes share one table, padded with illegal entries.
        sizes = np.array(self.sizes, int)[:, None]
        places = np.arange(max(self.sizes, default=0))
        self._is_choice = places < sizes
        self._column = (sizes.cumsum(0) - sizes + places) * self._is_choice
        self._heads_are_equal = bool(self._is_choice.all())
        self.register_buffer("column", torch.from_numpy(self._column), persistent=False)
        self.register_buffer("padding", torch.from_numpy(~self._is_choice), persistent=False)
        self._spec = spec
        self._picked = spec.obs.picked
        try:
            self._mask_parts = spec.mask_parts
        except ContractViolation as violation:
            raise ConfigError(str(violation)) from None
        self.mask_keys = [MASK, *mask_part_keys(spec.obs)]  # the fields that may rule choices out
        if self._picked:
            self.mask_keys.append(self._picked.present)
        self.masked = spec.has_mask or self._picked is not None
        if MASK in spec.obs.fields and np.prod(spec.obs.fields[MASK].shape) != self.choices:
            raise ConfigError(
                f"obs['action_mask'] has shape {spec.obs.fields[MASK].shape}, but the env takes {spec.action}. "
                f"A mask needs one entry for each of the {self.choices} discrete choices."
            )

    @property
    def kind(self) -> str:
        if not self.sizes:
            return "continuous"
        return "hybrid" if self.controls else "discrete"

    def by_head(self, scores: Tensor) -> Tensor:
        """Arrange a network's scores, (B, choices, ...), as a table with a row for each head, (B, K, N, ...)."""
        if len(self.sizes) == 1:
            return scores.unsqueeze(1)
        return scores.unflatten(1, self._column.shape) if self._heads_are_equal else scores[:, self.column]

    def legal(self, table: Tensor, obs: Mapping[str, Tensor]) -> Tensor:
        """`table`, (B, K, N), with `ILLEGAL` or less for each choice that a mask in `obs` forbids, and for padding."""
        if self._mask_parts:
            parts = [
                table.new_ones(table.shape[0], width) if key is None else obs[key].flatten(1).to(table.dtype)
                for key, width in self._mask_parts
            ]
            table = table.masked_fill(self.by_head(torch.cat(parts, 1)) == 0, ILLEGAL)
        elif MASK in obs:
            table = table.masked_fill(self.by_head(obs[MASK].flatten(1)) == 0, ILLEGAL)
        if self._picked:
            present = obs[self._picked.present]
            others = self.choices - self._picked.limit  # the choices that pick no item
            absent = torch.cat([1 - present.float(), table.new_zeros(present.shape[0], others)], 1)
            table = table.masked_fill(self.by_head(absent) > 0, ILLEGAL)
        return table if self._heads_are_equal else table.masked_fill(self.padding, 2 * ILLEGAL)

    def greedy_values(self, q: Tensor, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The "q" and "value" of `inspect`, from Q-values (B, K, N). The value is the mean of the heads' best."""
        return {"q": q, "value": self.legal(q, obs).amax(2).mean(1)}

    def distribution(self, output: Tensor, obs: Mapping[str, Tensor]) -> ActionDistribution:
        """The masked distribution for `output`, (B, choices + 2·controls): logits, means, then log deviations."""
        if not self.controls:
            return ActionDistribution(self.legal(self.by_head(output), obs), None)
        logits, mean, log_std = output.split([self.choices, self.controls, self.controls], 1)
        return ActionDistribution(self.legal(self.by_head(logits), obs) if self.sizes else None, (mean, log_std))

    def sampling_noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        """The noise for `sample`, (B, choices + controls): Gumbel for each choice, and normal for each control."""
        if not self.controls:
            return rng.gumbel(size=(rows, self.choices)).astype(np.float32)
        gumbel = rng.gumbel(size=(rows, self.choices))
        return np.concatenate([gumbel, rng.standard_normal((rows, self.controls), np.float32)], 1, dtype=np.float32)

    def sample(self, output: Tensor, obs: Mapping[str, Tensor], noise: Tensor) -> dict[str, Tensor]:
        """A draw from `distribution(output)`. Choices use the Gumbel-max trick."""
        choices, controls = self.choices, self.controls
        action = {}
        if choices:
            action["choice"] = self.legal(self.by_head(output[:, :choices] + noise[:, :choices]), obs).argmax(2)
        if controls:
            action["control"] = output[:, choices:-controls] + output[:, -controls:].exp() * noise[:, choices:]
        return action

    def legal_choices(self, obs: Arrays) -> np.ndarray:
        """Whether each choice is legal, as booleans that broadcast to (B, K, N)."""
        legal = self._spec.legal(obs)
        return self._is_choice if legal is None else legal.reshape(len(legal), -1)[:, self._column] & self._is_choice

    def random(self, rng: np.random.Generator, obs: Arrays) -> Arrays:
        """Uniformly random legal actions."""
        rows = rows_in(obs)
        action = {}
        if self.sizes:
            action["choice"] = (rng.random((rows, *self._column.shape)) + self.legal_choices(obs)).argmax(-1)
        if self.controls:
            action["control"] = rng.uniform(-1, 1, (rows, self.controls)).astype(np.float32)
        return action

    def has_no_choice(self, obs: Arrays) -> np.ndarray:
        """For each row, whether its mask leaves some head no legal choice."""
        return np.asarray(~self.legal_choices(obs).any(-1).all(-1))

    def decode(
        self, action: Mapping[str, Any], constant: Callable[[np.ndarray], Any] = np.asarray, obs: Any = None
    ) -> dict[str, Any]:
        """Convert the policy's `action` into the env's action fields, within their bounds.

        For tensors, pass `constant=torch.tensor`. `obs` is needed where the bounds move. Fields whose part is not in
        `action` are left out.
        """
        fields = {}
        for key, code in self._codes.items():
            if code.part not in action:
                continue
            field, values = self.layout.fields[key], action[code.part][:, code.columns]
            if code.part == "choice":
                values = values + constant(code.offset) if self._has_choice_offsets else values
            elif field.is_simplex:
                values = shares_of(values.reshape(-1, *field.shape))
            elif self._spec.obs.bounds_keys:
                values = within_bounds(values, *self._moving_bounds(code, obs, constant))
            else:
                values = values * constant(code.radius) + constant(code.offset)
                values = values.clip(constant(code.low), constant(code.high))
            fields[key] = values.reshape(-1, *field.shape)
        return fields

    def decode_spread(self, mean: np.ndarray, spread: np.ndarray, obs: Arrays) -> Arrays:
        """Convert the deviations of controls with this `mean` into the env's units, by field."""
        fields = {}
        for key, code in self._codes.items():
            if code.part == "choice":
                continue
            shape = (-1, *self.layout.fields[key].shape)
            centre, deviation = mean[:, code.columns], spread[:, code.columns]
            if self.layout.fields[key].is_simplex:
                deviation = spread_of_shares(centre.reshape(shape), deviation.reshape(shape))
            elif self._spec.obs.bounds_keys:
                low, _, high = self._moving_bounds(code, obs, np.asarray)
                deviation = deviation * (high - low) / 2
            else:
                deviation = deviation * code.radius
            fields[key] = deviation.reshape(shape)
        return fields

    def encode(self, fields: Arrays, obs: Arrays | None = None) -> Arrays:
        """Convert the env's action fields into the policy's "choice" and "control": the inverse of `decode`."""
        parts: dict[str, list[np.ndarray]] = {}
        for key, code in self._codes.items():
            rows = len(fields[key])
            values = fields[key].reshape(rows, -1)
            if code.part == "choice":
                values = (values - code.offset).astype(np.int64)
            elif self.layout.fields[key].is_simplex:
                values = controls_of_shares(fields[key]).reshape(rows, -1)
            elif self._spec.obs.bounds_keys:
                values = controls_within_bounds(values, *self._moving_bounds(code, obs, np.asarray))
            else:
                values = (values - code.offset) / np.where(code.radius > 0, code.radius, 1)
            parts.setdefault(code.part, []).append(values if code.part == "choice" else values.astype(np.float32))
        return {part: np.concatenate(columns, 1) for part, columns in parts.items()}

    def _moving_bounds(self, code: _FieldCode, obs: Any, constant: Callable[[np.ndarray], Any]) -> tuple[Any, Any, Any]:
        """The low, neutral and high action of each row of the raw `obs`, within the action space's own bounds."""
        if obs is None:
            raise ConfigError("This needs actions whose bounds are fixed, but the env gives action_bounds.")
        given = bounds_in(self._spec.obs, obs)
        low, high = (bound.clip(constant(code.low), constant(code.high)) for bound in given)
        is_signed = constant(((code.low < 0) & (code.high > 0)).astype(code.low.dtype))
        return low, neutral_action(low, high, is_signed), high

    def is_masked_out(self, choice: np.ndarray, obs: Arrays) -> np.ndarray:
        """For each row, whether the mask in `obs` forbids any of the indices in `choice`, (B, K)."""
        return np.asarray(~np.take_along_axis(self.legal_choices(obs), choice[:, :, None], 2).all((1, 2)))

"""Between a policy's actions and an env's.

A policy sees every action space as "choice", (B, K) indices counted from 0, and "control", (B, D) numbers for
which [-1, 1] spans the env's bounds. Unbounded controls pass unscaled.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import MASK, Arrays, rows_in
from ding_lite.envs.contract.mask_parts import mask_part_keys
from ding_lite.rl_utils.distributions import ILLEGAL
from ding_lite.rl_utils.policy_gradient import ActionDistribution
from ding_lite.utils.errors import ConfigError

_MOST_CHOICES = 1_000_000


class Outputs(nn.Module):
    """`sizes` holds each discrete head's number of choices, and `controls` the number of continuous elements."""

    column: Tensor
    padding: Tensor

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        self.layout = spec.action
        self.sizes: list[int] = []
        self.controls = 0
        self._decoders: dict[str, tuple[str, slice, tuple[np.ndarray, ...]]] = {}
        bounded = []
        for key, field in spec.action.fields.items():
            low, high = (bound.ravel() for bound in field.bounds)
            if field.kind == "discrete":
                self._decoders[key] = "choice", slice(len(self.sizes), len(self.sizes) + len(low)), (low.astype(int),)
                self.sizes += field.sizes
            else:
                bounded.append(np.isfinite(low) & np.isfinite(high))
                start, end = np.where(bounded[-1], low, -1) / 2, np.where(bounded[-1], high, 1) / 2
                constants = tuple(array.astype(field.dtype) for array in (end + start, end - start, low, high))
                self._decoders[key] = "control", slice(self.controls, self.controls + len(low)), constants
                self.controls += len(low)
        self.bounded = all(part.all() for part in bounded)
        self.choices, self._widest = sum(self.sizes), max(self.sizes, default=0)
        if self.choices > _MOST_CHOICES:
            raise ConfigError(f"The env takes {spec.action}: {self.choices:,} choices, above the limit of a million.")
        # Heads of different sizes share one table, padded with illegal entries.
        sizes, places = np.array(self.sizes, int)[:, None], np.arange(self._widest)
        self._real = places < sizes
        self._column = (sizes.cumsum(0) - sizes + places) * self._real
        self._even = bool(self._real.all())
        self.register_buffer("column", torch.from_numpy(self._column), persistent=False)
        self.register_buffer("padding", torch.from_numpy(~self._real), persistent=False)
        self._spec, self._picked = spec, spec.obs.picked
        try:
            self._mask_parts = spec.mask_parts
        except ContractViolation as violation:
            raise ConfigError(str(violation)) from None
        self.mask_keys = [MASK, *mask_part_keys(spec.obs), *([self._picked.present] if self._picked else [])]
        """The fields that may rule choices out."""
        self.masked = spec.has_mask or self._picked is not None
        if MASK in spec.obs.fields and np.prod(spec.obs.fields[MASK].shape) != self.choices:
            raise ConfigError(
                f"obs['action_mask'] has shape {spec.obs.fields[MASK].shape}, but the env takes {spec.action}. "
                f"A mask needs one entry for each of the {self.choices} discrete choices."
            )

    @property
    def kind(self) -> str:
        return "hybrid" if self.sizes and self.controls else "discrete" if self.sizes else "continuous"

    def by_head(self, scores: Tensor) -> Tensor:
        """(B, choices, ...) as (B, K, N, ...)."""
        if len(self.sizes) == 1:
            return scores.unsqueeze(1)
        return scores.unflatten(1, self._column.shape) if self._even else scores[:, self.column]

    def legal(self, table: Tensor, obs: Mapping[str, Tensor]) -> Tensor:
        """A table (B, K, N) in which masked and padding entries can never win."""
        if self._mask_parts:
            parts = [
                table.new_ones(table.shape[0], width) if key is None else obs[key].flatten(1).to(table.dtype)
                for key, width in self._mask_parts
            ]
            table = table.masked_fill(self.by_head(torch.cat(parts, 1)) == 0, ILLEGAL)
        elif MASK in obs:
            table = table.masked_fill(self.by_head(obs[MASK].flatten(1)) == 0, ILLEGAL)
        if self._picked:
            present, others = obs[self._picked.present], self.choices - self._picked.limit
            absent = torch.cat([1 - present.float(), table.new_zeros(present.shape[0], others)], 1)
            table = table.masked_fill(self.by_head(absent) > 0, ILLEGAL)
        return table if self._even else table.masked_fill(self.padding, 2 * ILLEGAL)

    def greedy_values(self, q: Tensor, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """For `inspect`, from a table (B, K, N). Each head estimates the whole return, so the heads are averaged."""
        return {"q": q, "value": self.legal(q, obs).amax(2).mean(1)}

    def distribution(self, output: Tensor, obs: Mapping[str, Tensor]) -> ActionDistribution:
        """`output` is (B, choices + 2·controls): logits, then means, then log deviations."""
        if not self.controls:
            return ActionDistribution(self.legal(self.by_head(output), obs), None)
        logits, mean, log_std = output.split([self.choices, self.controls, self.controls], 1)
        return ActionDistribution(self.legal(self.by_head(logits), obs) if self.sizes else None, (mean, log_std))

    def sample(self, rng: np.random.Generator, output: np.ndarray, obs: Arrays) -> Arrays:
        """A draw from `distribution(output)`, in NumPy. Choices use the Gumbel-max trick."""
        action, rows, choices = {}, len(output), self.choices
        if choices:
            scores = (output[:, :choices] + rng.gumbel(size=(rows, choices))).take(self._column, 1)
            is_free = self._even and MASK not in obs and not self.masked
            action["choice"] = (scores if is_free else np.where(self.legal_choices(obs), scores, -np.inf)).argmax(2)
        if controls := self.controls:
            noise = rng.standard_normal((rows, controls), np.float32)
            action["control"] = output[:, choices:-controls] + np.exp(output[:, -controls:]) * noise
        return action

    def legal_choices(self, obs: Arrays) -> np.ndarray:
        """Broadcasts to (B, K, N)."""
        legal = self._spec.legal(obs)
        return self._real if legal is None else legal.reshape(len(legal), -1)[:, self._column] & self._real

    def random(self, rng: np.random.Generator, obs: Arrays) -> Arrays:
        """Uniformly random legal actions."""
        rows, action = rows_in(obs), {}
        if self.sizes:
            action["choice"] = (rng.random((rows, *self._column.shape)) + self.legal_choices(obs)).argmax(-1)
        if self.controls:
            action["control"] = rng.uniform(-1, 1, (rows, self.controls)).astype(np.float32)
        return action

    def has_no_choice(self, obs: Arrays) -> np.ndarray:
        """The rows whose mask leaves some head nothing to choose."""
        return np.asarray(~self.legal_choices(obs).any(-1).all(-1))

    def decode(self, action: Mapping[str, Any], constant: Callable[[np.ndarray], Any] = np.asarray) -> dict[str, Any]:
        """Each field of the env's action, within its bounds. For tensors, pass `constant=torch.tensor`.

        Fields whose part is not in `action` are left out. "spread" in place of "control" is only scaled.
        """
        fields = {}
        for key, (part, columns, constants) in self._decoders.items():
            if part == "control" and "spread" in action:
                values = action["spread"][:, columns] * constants[1]
            elif part not in action:
                continue
            elif part == "choice":
                values = action[part][:, columns] + constant(constants[0])
            else:
                centre, radius, low, high = map(constant, constants)
                values = (action[part][:, columns] * radius + centre).clip(low, high)
            fields[key] = values.reshape(-1, *self.layout.fields[key].shape)
        return fields

    def encode(self, fields: Arrays) -> Arrays:
        """The inverse of `decode`."""
        parts: dict[str, list[np.ndarray]] = {}
        for key, (part, _, constants) in self._decoders.items():
            values = fields[key].reshape(len(fields[key]), -1) - constants[0]
            if part == "control":
                values = values / np.where(constants[1] > 0, constants[1], 1)
            parts.setdefault(part, []).append(values.astype(np.float32 if part == "control" else np.int64))
        return {part: np.concatenate(columns, 1) for part, columns in parts.items()}

    def is_masked_out(self, choice: np.ndarray, obs: Arrays) -> np.ndarray:
        """The rows whose choices their masks forbid."""
        return np.asarray(~np.take_along_axis(self.legal_choices(obs), choice[:, :, None], 2).all((1, 2)))

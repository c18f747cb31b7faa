"""What is legal in an env's first steps, but probably not what its author meant."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import MASK, Arrays, Tree
from ding_lite.envs.contract.masks import METHOD
from ding_lite.envs.contract.sequences import padded
from ding_lite.envs.contract.validator import numeric_array
from ding_lite.utils.notices import notify

WATCHED_OBSERVATIONS = 200
_LISTS_ACTIONS = r"(^|[^a-z])(il|in)?(legal|valid|avail|available|allowed|feasible)_?(act|move)"
_KEY_LIKE_A_MASK = re.compile(rf"mask|^legal$|{_LISTS_ACTIONS}", re.I)
_ATTRIBUTE_LIKE_A_MASK = re.compile(rf"(action|move|legal|valid).*mask|mask.*(action|fn)|{_LISTS_ACTIONS}", re.I)


class EnvDiagnostics:
    """Points out text that is left out, what looks like a mask but is not obeyed, and readings that float32 loses."""

    def __init__(
        self, spec: EnvSpec, name: str, env: Any, reset_info: Mapping[Any, Any], is_batched: bool = False
    ) -> None:
        self._spec, self._name, self._is_batched = spec, name, is_batched
        self._seeks_mask = bool(spec.action.choices) and not spec.has_mask and not spec.obs.picked
        self._spans: dict[str, Span] = {}
        self.left = WATCHED_OBSERVATIONS
        if spec.obs.caveat:
            notify(f"{name}'s observations must keep their first shape: {spec.obs.caveat}")
        if self._seeks_mask:
            sizes = (spec.action.choices, spec.action.choices * spec.obs.agents)
            fields = [field for field in spec.obs.fields.values() if field.shape and np.prod(field.shape) in sizes]
            self._mention_masks(
                field.label for field in fields if _KEY_LIKE_A_MASK.search(field.label[3:].strip("[']"))
            )
            self._see_info(reset_info)
            public = (name for name in dir(getattr(env, "unwrapped", env)) if not name.startswith("_"))
            self._mention_masks(
                f"self.{name}" for name in public if name != METHOD and _ATTRIBUTE_LIKE_A_MASK.search(name)
            )

    def see(self, obs: Any, info: Mapping[Any, Any]) -> None:
        """`obs` has passed the validator. It may be one observation or a batch."""
        self._see_info(info)
        obs = padded(self._spec.obs, obs, self._is_batched)
        if self.left == WATCHED_OBSERVATIONS and (texts := list(_left_out(self._spec.obs.tree, obs, "obs"))):
            notify(f"{self._name}'s text is left out, so the policy does not see it: {', '.join(texts)}.")
        for key, value in self._spec.obs.flatten(obs).items():
            field = self._spec.obs.fields[key]
            if not field.sizes and may_lose_precision(array := numeric_array(value, field.label)):
                self._spans.setdefault(key, Span()).add(array.reshape(-1, *field.shape))
        self.left -= 1
        for key, span in () if self.left else self._spans.items():
            span.mention_if_lost(f"{self._name}'s {self._spec.obs.fields[key].label}")

    def _see_info(self, info: Mapping[Any, Any]) -> None:
        if self._seeks_mask:
            keys = (key for key, value in info.items() if key not in (MASK, f"_{MASK}") and hasattr(value, "__len__"))
            self._mention_masks(f"info[{key!r}]" for key in keys if _KEY_LIKE_A_MASK.search(str(key)))

    def _mention_masks(self, suspects: Iterable[str]) -> None:
        if self._seeks_mask and (suspect := next(iter(suspects), None)):
            self._seeks_mask = False
            notify(
                f"{self._name}'s {suspect} looks like an action mask, but is not obeyed. To rule actions out, give one "
                "entry for each choice (1 is legal) as obs['action_mask'], as info['action_mask'], or from a method "
                "action_masks()."
            )


def _left_out(tree: Tree, value: Any, label: str) -> Iterator[str]:
    if type(tree) is dict:
        yield from (f"{label}[{name!r}]" for name in value if name not in tree)
    for name, branch in () if type(tree) is str else tree.items() if type(tree) is dict else enumerate(tree):
        yield from _left_out(branch, value[name], f"{label}[{name!r}]")


def may_lose_precision(array: np.ndarray) -> bool:
    return bool(array.size) and array.itemsize >= 4 and array.dtype != np.float32


class Span:
    """For each element of some readings: their range, and the most that rounding to float32 moves one."""

    def __init__(self) -> None:
        self._extremes: Arrays = {}

    def add(self, rows: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            exact = rows.astype(np.float64, copy=False)
            seen = {"high": exact, "-low": -exact, "error": np.abs(exact - exact.astype(np.float32))}
        for name, values in seen.items():
            self._extremes[name] = np.maximum(values.max(0), self._extremes.get(name, -np.inf))

    def mention_if_lost(self, label: str) -> None:
        high, error = self._extremes["high"], self._extremes["error"]
        width = high + self._extremes["-low"]
        # A range within float64's own rounding is no signal.
        lost = (width > np.minimum(1e-12 * np.abs(high), 1e-3)) & (error > width / 20)
        if lost.any():
            index = np.argwhere(np.atleast_1d(lost))[0].tolist() if lost.ndim else []
            notify(
                f"{label}{index or ''} is near {high[tuple(index)]:.3g} and varies by only {width[tuple(index)]:.3g}, "
                "which is lost at the precision of float32, in which networks compute. Subtract a baseline from it "
                "while it is still float64 or an integer, or give its changes."
            )

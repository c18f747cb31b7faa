"""Warnings about an env's first observations and infos, where they are legal but probably not what was meant."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import MASK, Tree
from ding_lite.envs.contract.masks import METHOD
from ding_lite.envs.contract.sequences import padded
from ding_lite.envs.contract.validator import numeric_array
from ding_lite.utils.notices import notify

WATCHED_OBSERVATIONS = 200  # how many of an env's first observations are looked at
_LISTS_ACTIONS = r"(^|[^a-z])(il|in)?(legal|valid|avail|available|allowed|feasible)_?(act|move)"
_KEY_LIKE_A_MASK = re.compile(rf"mask|^legal$|{_LISTS_ACTIONS}", re.I)
_ATTRIBUTE_LIKE_A_MASK = re.compile(rf"(action|move|legal|valid).*mask|mask.*(action|fn)|{_LISTS_ACTIONS}", re.I)


class EnvDiagnostics:
    """Points out text that is left out, what looks like a mask but is not obeyed, and readings that float32 loses."""

    def __init__(
        self, spec: EnvSpec, name: str, env: Any, reset_info: Mapping[Any, Any], is_batched: bool = False
    ) -> None:
        self._spec = spec
        self._name = name
        self._is_batched = is_batched
        self._seeks_mask = bool(spec.action.choices) and not spec.has_mask and not spec.obs.picked
        self._spans: dict[str, Span] = {}
        self.observations_left = WATCHED_OBSERVATIONS
        if spec.obs.caveat:
            notify(f"{name}'s observations must keep their first shape: {spec.obs.caveat}")
        if self._seeks_mask:
            self._mention_masks(_fields_like_a_mask(spec))
            self._see_info(reset_info)
            self._mention_masks(_attributes_like_a_mask(env))

    def see(self, obs: Any, info: Mapping[Any, Any]) -> None:
        """Look at one step. `obs` has passed the validator, and may be one observation or a batch."""
        self._see_info(info)
        obs = padded(self._spec.obs, obs, self._is_batched)
        if self.observations_left == WATCHED_OBSERVATIONS:
            texts = list(_text_labels(self._spec.obs.tree, obs, "obs"))
            if texts:
                notify(f"{self._name}'s text is left out, so the policy does not see it: {', '.join(texts)}.")
        for key, value in self._spec.obs.flatten(obs).items():
            field = self._spec.obs.fields[key]
            if field.sizes:
                continue
            array = numeric_array(value, field.label)
            if may_lose_precision(array):
                self._spans.setdefault(key, Span()).add(array.reshape(-1, *field.shape))
        self.observations_left -= 1
        if not self.observations_left:
            for key, span in self._spans.items():
                span.mention_if_lost(f"{self._name}'s {self._spec.obs.fields[key].label}")

    def _see_info(self, info: Mapping[Any, Any]) -> None:
        if self._seeks_mask:
            keys = (key for key, value in info.items() if key not in (MASK, f"_{MASK}") and hasattr(value, "__len__"))
            self._mention_masks(f"info[{key!r}]" for key in keys if _KEY_LIKE_A_MASK.search(str(key)))

    def _mention_masks(self, suspects: Iterable[str]) -> None:
        """Warn of the first of `suspects`. Only one such warning is given for an env."""
        suspect = next(iter(suspects), None) if self._seeks_mask else None
        if suspect:
            self._seeks_mask = False
            notify(
                f"{self._name}'s {suspect} looks like an action mask, but is not obeyed. To rule actions out, give one "
                "entry for each choice (1 is legal) as obs['action_mask'], as info['action_mask'], or from a method "
                "action_masks()."
            )


def _fields_like_a_mask(spec: EnvSpec) -> Iterator[str]:
    """The labels of the observation's fields that have a mask's size and a name like a mask's."""
    mask_sizes = (spec.action.choices, spec.action.choices * spec.obs.agents)
    for field in spec.obs.fields.values():
        name = field.label.removeprefix("obs").strip("[']")
        if field.shape and np.prod(field.shape) in mask_sizes and _KEY_LIKE_A_MASK.search(name):
            yield field.label


def _attributes_like_a_mask(env: Any) -> Iterator[str]:
    for name in dir(getattr(env, "unwrapped", env)):
        if not name.startswith("_") and name != METHOD and _ATTRIBUTE_LIKE_A_MASK.search(name):
            yield f"self.{name}"


def _text_labels(tree: Tree, value: Any, label: str) -> Iterator[str]:
    """The labels of the dict entries in `value` that `tree` lacks. The validator lets only text be left out."""
    if type(tree) is str:
        return
    if type(tree) is dict:
        yield from (f"{label}[{name!r}]" for name in value if name not in tree)
    for name, branch in tree.items() if type(tree) is dict else enumerate(tree):
        yield from _text_labels(branch, value[name], f"{label}[{name!r}]")


def may_lose_precision(array: np.ndarray) -> bool:
    """Whether the array's dtype has values that float32 cannot hold exactly, as float64 and int32 do."""
    return bool(array.size) and array.itemsize >= 4 and array.dtype != np.float32


class Span:
    """Detects values whose variation is lost in float32, from each element's range and largest rounding error."""

    def __init__(self) -> None:
        self._low = np.array(np.inf)
        self._high = np.array(-np.inf)
        self._rounding = np.array(0.0)

    def add(self, rows: np.ndarray) -> None:
        """Take in readings of shape (rows, *elements)."""
        with np.errstate(all="ignore"):
            exact = rows.astype(np.float64, copy=False)
            rounding = np.abs(exact - exact.astype(np.float32))
        self._low = np.minimum(exact.min(0), self._low)
        self._high = np.maximum(exact.max(0), self._high)
        self._rounding = np.maximum(rounding.max(0), self._rounding)

    def mention_if_lost(self, label: str) -> None:
        """Warn of the first element that rounding moves by more than a twentieth of its range."""
        high = self._high
        width = high - self._low
        # A range within float64's own rounding is no signal.
        lost = (width > np.minimum(1e-12 * np.abs(high), 1e-3)) & (self._rounding > width / 20)
        if lost.any():
            index = np.argwhere(np.atleast_1d(lost))[0].tolist() if lost.ndim else []
            notify(
                f"{label}{index or ''} is near {high[tuple(index)]:.3g} and varies by only {width[tuple(index)]:.3g}, "
                "which is lost at the precision of float32, in which networks compute. Subtract a baseline from it "
                "while it is still float64 or an integer, or give its changes."
            )

"""What both kinds of slice refuse, or warn of: harmful wrappers, and masks and bounds that cannot be obeyed."""

from collections.abc import Mapping
from typing import Any

from ding_lite.envs.contract.action_bounds import LATE_BOUNDS, UNBOUNDED_RUN, gives_bounds, with_bounds
from ding_lite.envs.contract.action_changes import ActionChange
from ding_lite.envs.contract.actions import ActionLayout
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.hidden_masks import mask_refusal, mention_inner_mask
from ding_lite.envs.contract.layout import ObsLayout
from ding_lite.envs.contract.masks import LATE_MASK, UNMASKED_RUN
from ding_lite.envs.contract.wrapper_faults import hidden_by_a_wrapper
from ding_lite.envs.contract.wrapping import harmful_wrapper
from ding_lite.envs.manager.protocol import SliceOptions
from ding_lite.utils.notices import notify


def review_wrappers(
    layers: list[Any], change: ActionChange | None, spec: EnvSpec, reset_info: Mapping[Any, Any], options: SliceOptions
) -> str:
    """The error message if these wrappers would make a policy's results wrong, or "". Warns if they may hide a mask."""
    may_hide_bounds = options.reads_bounds and not spec.obs.bounds_keys
    refusal = harmful_wrapper(layers) or hidden_by_a_wrapper(layers, not may_hide_bounds, options.cost_names)
    if refusal or not spec.action.choices or options.mask_search == "never":
        return refusal
    refusal = mask_refusal(layers, change, spec.has_mask)
    if options.gives_hints and not spec.has_mask and not refusal:
        mention_inner_mask(layers, change, reset_info)
    return refusal


def report_unstored_mask(env_name: str, options: SliceOptions) -> None:
    """Report a mask that first appears after the layout is fixed: an error if a policy acts, otherwise a warning."""
    if options.mask_search == "never":
        notify(UNMASKED_RUN.format(env_name))
    elif options.for_a_policy:
        raise ContractViolation(LATE_MASK)
    elif options.gives_hints:
        notify(f"{env_name}'s {LATE_MASK}")


def with_any_bounds(
    layout: ObsLayout,
    action: ActionLayout,
    first_info: Mapping[Any, Any],
    layers: list[Any],
    env_name: str,
    options: SliceOptions,
) -> ObsLayout:
    """`layout` with the env's `action_bounds`, if it gives any and they are to be obeyed."""
    if not gives_bounds(layout, first_info):
        return layout
    if not options.reads_bounds:
        notify(UNBOUNDED_RUN.format(env_name))
        return layout
    return with_bounds(layout, action, layers)


def report_late_bounds(env_name: str, options: SliceOptions) -> None:
    """Report bounds that are not stored: an error if a policy should obey them, otherwise a warning."""
    if not options.reads_bounds:
        notify(UNBOUNDED_RUN.format(env_name))
    elif options.for_a_policy:
        raise ContractViolation(LATE_BOUNDS)
    elif options.gives_hints:
        notify(f"{env_name}'s {LATE_BOUNDS}")

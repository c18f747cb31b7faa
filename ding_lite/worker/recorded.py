"""Recorded transitions as a policy learns from them: an offline algorithm's data, or demonstrations."""

import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ding_lite.data.dataset import DatasetContent, Headings, as_rollout, column_shapes
from ding_lite.data.dataset_files import name_of, read_dataset
from ding_lite.data.rollout import Rollout
from ding_lite.data.time_limits import with_time_limits
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.protocol import Description
from ding_lite.policy.data_plan import Dataset
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.named_columns import check_same_places
from ding_lite.utils.errors import CheckpointError, ConfigError
from ding_lite.utils.notices import inform

_LEAST_LINKED = 0.9  # of the rows, for returns to be summed along them


class RecordedData:
    """Holds a dataset as one `rollout`, in the policy's encoding, and fits a new run's normalisers to it."""

    def __init__(self, policy: Policy, name: str, data: Rollout, checksum: int) -> None:
        self._policy, self.name, self._checksum = policy, name, checksum
        is_a_new_run = not (policy.clock.train_iter or policy.clock.env_step)
        if is_a_new_run:
            policy.typical_step.observe(data)
            policy.typical_step.is_fixed = policy.typical_step.total > 0  # since the data is converted only once
        self.rollout = policy.typical_step.converted(data)
        if is_a_new_run:
            self._fit_normalisers()
        inform(f"{self.name}: {len(data):,} transitions, with a mean reward of {data.reward.mean():.4g}.")

    def state(self) -> Arrays:
        return {"checksum": np.array(self._checksum)}

    def check_unchanged(self, state: Mapping[str, np.ndarray]) -> None:
        if state["checksum"] != self._checksum:
            raise CheckpointError(
                f"{self.name} has changed since this run started. Start a new run from its weights with --load-path."
            )

    def _fit_normalisers(self) -> None:
        policy, data = self._policy, self.rollout
        for transform in policy.active_transforms():
            transform.see_recorded(data)
        if (data.done | (data.successor >= 0)).mean() >= _LEAST_LINKED:
            policy.observe(data)
            return
        policy.inputs.observe(data.obs)
        policy.input_ranges.observe(policy.players.without_absent_values(data.obs))
        if policy.reward_scale:
            policy.reward_scale.observe_unordered(data)
        if policy.plan.nstep > 1:
            inform(f"Most rows of {self.name} do not continue the one before, so returns sum fewer than nstep steps.")


def read_for_an_env(policy: Policy, dataset: Dataset, env: Description) -> RecordedData:
    """`env` gives the time limit, by which an episode that was cut off is told from one that ended."""
    name, shapes, checksum = name_of(dataset.source), column_shapes(policy.spec), 0
    try:
        content = read_dataset(dataset.source, dataset.columns, shapes, dataset.option, dataset.table_options)
        _remember_columns(policy, content.observation_columns(policy.spec))
        data = _transitions(policy, content, dataset.needs_rewards)
        for array in data.columns().values():
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        if dataset.needs_rewards:
            data = with_time_limits(data, content.given, env.time_limit, env.enforces_time_limit)
    except ContractViolation as violation:
        raise ConfigError(f"{name} cannot be learnt from: {violation}") from None
    return RecordedData(policy, name, data, checksum)


def _remember_columns(policy: Policy, columns: Headings) -> None:
    """Give the policy the table's column names, so that `predict` can read a table by name."""
    from_env = {key: field.names for key, field in policy.spec.obs.fields.items() if len(field.shape) == 1}
    check_same_places(columns, from_env, "in the env's observation")
    check_same_places(columns, policy.obs_columns, "in the policy that this run starts from")
    policy.obs_columns |= columns


def _transitions(policy: Policy, content: DatasetContent, needs_rewards: bool) -> Rollout:
    outputs = policy.outputs
    data, whole = as_rollout(content.arrays, policy.spec, needs_rewards, policy.plan.ignores_endings)
    action = outputs.encode(data.action, data.obs)
    if outputs.masked and (illegal := outputs.is_masked_out(action["choice"], data.obs)).any():
        raise ContractViolation(f"the action in row {illegal.argmax():,} is one that obs/action_mask forbids.")
    data = replace(data, action=action)
    return data if whole.all() else data.select(np.flatnonzero(whole))

"""What a policy or a rule of the user's would have done in the rows of some logs."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ding_lite.data.rollout import take
from ding_lite.envs.contract.errors import explain
from ding_lite.envs.contract.layout import Arrays
from ding_lite.logs.columns import label_of
from ding_lite.logs.estimator import Proposer, UnknownAction
from ding_lite.logs.fitting import in_pieces
from ding_lite.logs.reading import Logs
from ding_lite.logs.trained import TrainedLogsPolicy
from ding_lite.model.outputs import Outputs
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.utils.errors import ConfigError, brief


def of_the_learner(logs: Logs, policy: Policy) -> Proposer:
    """For a policy that was built for these very logs."""

    def piece(rows: np.ndarray) -> Arrays:
        action = policy.infer_eagerly(type(policy).deployed, take(logs.steps.obs, rows), None)
        return {key: array.clip(-1, 1) if key == "control" else array for key, array in action.items()}

    return _in_pieces(piece)


def of_a_saved_policy(logs: Logs, trained: TrainedPolicy) -> Proposer:
    """One that learnt in an env reads the observation's columns by name if it has names, and otherwise in order."""
    policy = trained._policy
    if not isinstance(policy, Policy) or policy.state_size or policy.players.agents:
        raise ConfigError("Logs cannot score a recurrent policy, a team or a language model.")
    if policy.cfg.option_for_drawn_actions or trained._unrestricted() or trained._wrappers:
        raise ConfigError(
            "This policy needs a mask, bounds, wrappers or chance, which the logs do not give. "
            "Give a function of a row that calls its predict."
        )
    fields = list(policy.spec.obs.fields.values())
    has_names = isinstance(trained, TrainedLogsPolicy) or policy.obs_columns or any(field.names for field in fields)

    def piece(rows: np.ndarray) -> Arrays:
        obs: Any = logs.codec.frame(take(logs.values, rows))
        try:
            if not has_names:
                obs = _as_an_array(logs, rows, fields)
            actions = trained.predict(obs)
        except ValueError as error:
            raise ConfigError(f"The policy cannot read {logs.name}: {error}") from None
        return _encoded(logs, actions, "The policy")

    return _in_pieces(piece)


def _as_an_array(logs: Logs, rows: np.ndarray, fields: list[Any]) -> np.ndarray:
    if len(fields) > 1 or not logs.codec.is_plain:
        raise ValueError("it has no column names, so its observation must be one array, and obs all numbers.")
    return logs.steps.obs["obs"][rows].reshape(len(rows), *fields[0].shape)


def of_a_rule(logs: Logs, rule: Callable[[dict[str, Any]], Any], name: str) -> Proposer:
    """The rule gets each row's observation as a dict by column, and returns an action as the logs have it."""

    def piece(rows: np.ndarray) -> Arrays:
        actions = []
        for row in logs.codec.frame(take(logs.values, rows)).to_dict("records"):
            try:
                actions.append(copy.copy(rule(row)))  # type: ignore[arg-type]
            except Exception as error:
                raise ConfigError(
                    f"{name} failed on the row {brief(row)}, which has obs's columns: {explain(error)}"
                ) from None
        if all(isinstance(action, Mapping) for action in actions):
            columns = {column: [action.get(column) for action in actions] for column in logs.codec.action.names}
            return _encoded(logs, columns, name)
        return _encoded(logs, actions, name)

    return _in_pieces(piece)


def _in_pieces(piece: Proposer) -> Proposer:
    return lambda rows: in_pieces(lambda columns: piece(columns["rows"]), {"rows": rows})


def _encoded(logs: Logs, actions: Any, who: str) -> Arrays:
    """A batch of actions in the logs' own form, as "choice" and "control"."""
    columns, fields = logs.codec.action, {}
    try:
        cells = actions if isinstance(actions, Mapping) else _by_column(np.array(actions, object), columns.names)
        labels = {name: np.array(cells[name], object).reshape(len(cells[name])) for name in columns.label_names}
        if columns.controls:
            parts = [np.array(cells[each.name], float).reshape(-1, len(each.low)) for each in columns.controls]
            fields[columns.keys[1]] = np.concatenate(parts, 1)
    except (KeyError, TypeError, ValueError):
        raise ConfigError(f"{who} must give one value for each of {columns.names}, not {brief(actions)}.") from None
    if columns.controls and not np.isfinite(fields[columns.keys[1]]).all():
        raise ConfigError(f"{who} gave an action that is not a finite number.")
    if columns.choices:
        fields[columns.keys[0]] = choice = columns.indices_of(labels)
        if (choice < 0).any():
            label = ", ".join(label_of(column[choice.argmin()]) or "None" for column in labels.values())
            raise UnknownAction(f"it takes the action {label!r}, which the logs never show")
    return Outputs(logs.codec.spec()).encode(fields)


def _by_column(actions: np.ndarray, names: list[str]) -> dict[str, np.ndarray]:
    if len(names) == 1:
        return {names[0]: actions}
    return dict(zip(names, actions.reshape(len(actions), -1).T, strict=True))

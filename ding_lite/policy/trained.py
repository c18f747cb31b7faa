"""`TrainedPolicy`, the object that users get: it turns raw observations into the env's actions."""

import copy
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ding_lite.engine.compiler import Compiler
from ding_lite.engine.devices import cpu_copy
from ding_lite.engine.shard import Shard
from ding_lite.envs.contract.action_bounds import check_observed_bounds, read_bounds
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import BOUNDS, MASK, Arrays, nest, rows_in
from ding_lite.envs.contract.masks import mask_field, read_mask
from ding_lite.envs.contract.sequences import padded, padding_writer
from ding_lite.envs.contract.validator import non_finite_rows, numeric_array
from ding_lite.policy.actor import Actor, mask_label
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.explaining import FEWEST_ROWS, Elements, influences, inputs_of, preferences
from ding_lite.policy.exports.card import Card, input_ports, output_ports, weights_digest
from ding_lite.policy.exports.writing import files_for, write_export
from ding_lite.policy.fixed_action import FixedActionPolicy
from ding_lite.policy.inspection import arranged_by_env, estimates_for
from ding_lite.policy.known_inputs import far_inputs
from ding_lite.policy.named_columns import mask_in_columns, matched_by_name, with_known_spellings
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify


class TrainedPolicy:
    """A trained policy to `predict` with, `inspect`, `explain` or `export`. `load_policy` and the pipelines give one.

    `run_dir` is the folder of the run that trained it, and `checkpoint` the file that holds these weights. `result` is
    the run's `result.json`, or None if the run has not finished.

    Where the env has chosen a fixed action over what was learnt, `fixed_action` is its name, and `learner` is the
    policy that lost. Otherwise they are None and this policy.
    """

    _export_suffix = ".onnx"

    def __init__(
        self, policy: Any, run_dir: Path | None = None, checkpoint: Path | None = None, wrappers: Sequence[str] = ()
    ) -> None:
        self._policy: Policy = policy  # a subclass may hold another kind of `BasePolicy`
        self.run_dir = run_dir
        self.checkpoint = checkpoint
        self.fixed_action: str | None = None
        self._learner: TrainedPolicy | None = None
        self._wrappers = wrappers
        self._state: np.ndarray | None = None
        self._far_inputs: set[str] = set()  # those that `predict` has warned of
        self._logged_score: float | None = None  # of training's evaluation of these very weights
        self.result: dict[str, Any] | None = None
        with suppress(OSError, ValueError):
            self.result = json.loads(Path(run_dir, "result.json").read_bytes()) if run_dir else None

    def __repr__(self) -> str:
        return f"<{self._description}>"

    @property
    def _description(self) -> str:
        """The algorithm and checkpoint in words. It names no folder, since it goes into files for others."""
        source = f" in {self.checkpoint.name}" if self.checkpoint else ""
        if self.fixed_action:
            return f"fixed action {self.fixed_action}{source}, which the learner did not beat"
        return f"{self._policy.cfg.type} policy{source}, after {self.train_iter:,} gradient steps"

    @property
    def learner(self) -> "TrainedPolicy":
        return self._learner or self

    @property
    def train_iter(self) -> int:
        """The number of gradient steps that these weights were trained for."""
        return self._policy.clock.train_iter

    @property
    def has_custom_model(self) -> bool:
        """Whether it was trained with `model=` or `encoder=`."""
        return bool(self.learner._policy.custom_argument)

    def predict(
        self, obs: Any, *, action_mask: Any = None, action_bounds: Any = None, deterministic: bool | None = None
    ) -> Any:
        """The best legal action for one observation, as `env.step` takes it.

        For a batch (arrays with one more leading axis, or a list of observations) it returns a batch.
        A DataFrame, Series or dict is read by the names of the columns that the policy learnt from, if it had any.
        `action_mask` is for a mask that the env gives outside its observation: 1 for each legal choice.
        `action_bounds` is likewise (low, high) for a continuous action. A policy that was trained with one needs it.
        With `deterministic=False` the action is drawn as in training. By default it is chosen as in evaluation.
        """
        if deterministic is None:
            deterministic = self._policy.cfg.option_for_drawn_actions is None
        policy, (arrays, single) = self._policy, self._checked("predict", obs, action_mask, action_bounds)
        if (
            not deterministic
            and policy.cfg.offline
            and not {"probs", "std"} & estimates_for(policy, arrays, None).keys()
        ):
            raise ValueError(
                f"predict: a {policy.cfg.type} policy has no distribution of these actions to draw from. "
                "Leave out deterministic=False."
            )
        self._mention_far_inputs(arrays)
        # Not compiled: that would cost a second at the first call, and two threads could not share the policy.
        choose = partial(policy.infer_eagerly, type(policy).deployed) if deterministic else self._explorer.explore
        action = Actor(policy).choose(choose, arrays, self._state_for("predict", arrays))
        self._state = action.get("next_state")
        layout = policy.spec.action
        decoded = policy.players.decode(action, obs=arrays)
        columns = {key: array.astype(layout.fields[key].dtype) for key, array in decoded.items()}
        return self._as_the_env_takes(columns, single)

    def inspect(self, obs: Any, *, action_mask: Any = None, action_bounds: Any = None) -> dict[str, Any]:
        """The policy's action probabilities and value estimates for `obs`, as a dict, in the env's units.

        It has whichever the algorithm gives of `probs`, `mean` and `std` (of continuous actions), `value` and `q`.

        It takes what `predict` takes, and leaves a recurrent policy's memory as it is. A fixed action has no estimates,
        so they are then the `learner`'s.
        """
        if self._learner:
            return self._learner.inspect(obs, action_mask=action_mask, action_bounds=action_bounds)
        policy, (arrays, single) = self._policy, self._checked("inspect", obs, action_mask, action_bounds)
        found = arranged_by_env(policy, arrays, estimates_for(policy, arrays, self._state_for("inspect", arrays)))
        return {name: _first_row(value) for name, value in found.items()} if single else found

    def explain(self, observations: Any, *, action_mask: Any = None, action_bounds: Any = None) -> dict[str, float]:
        """Which inputs drive the decisions: each one's share of the influence by name, largest first.

        `observations` is a batch as `predict` takes it, of typical ones: a few hundred from real episodes. An input's
        share says how much the action changes when only that input is taken from another of them.
        """
        if self.fixed_action:
            raise ValueError(
                f"explain: this is the fixed action {self.fixed_action}. What was learnt is policy.learner."
            )
        policy = self._policy
        arrays, _ = self._checked("explain", observations, action_mask, action_bounds, is_mask_optional=True)
        if rows_in(arrays) < FEWEST_ROWS:
            raise ValueError(
                f"explain: it compares observations, so give {FEWEST_ROWS} or more, not {rows_in(arrays)}."
            )
        if shares := influences(policy, arrays, self._inputs()):
            return shares
        if not (shares := influences(policy, arrays, self._inputs(), preferences)):
            raise ValueError("explain: no input changes what the policy does in these observations.")
        notify("No input changes the action in these observations, so the shares are of the policy's leanings.")
        return shares

    def reset(self, rows: Any = None) -> None:
        """Clear a recurrent policy's state for a new episode: in these `rows` of a batch, or in all.

        It does nothing for a policy that is not recurrent.
        """
        if rows is None:
            self._state = None
        elif self._state is not None:
            self._state = self._state.copy()
            self._state[rows] = 0

    def export(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> str:
        """Write `predict` to `path`: as an ONNX model, or for a .c file as C with its header. Returns a description."""
        files = files_for(Path(path).expanduser(), overwrite)
        if option := self._policy.cfg.option_for_drawn_actions:
            raise ConfigError(
                f"This policy draws its moves by chance ({option}). An exported model would always "
                "take the likeliest, which is another policy, and easy to exploit. Play it with predict."
            )
        policy = cpu_copy(self._policy, self._policy.device)
        card = self._card(policy)
        described = write_export(policy, card, files)
        if self._wrappers:
            notify(self._wrappers_in_words)
        return f"{card.description}\n{described}"

    def _card(self, policy: Policy) -> Card:
        score, margin, scored = self._score()
        sentences = [f"This is the {self._description}.", scored, self._wrappers_in_words if self._wrappers else ""]
        memory = "Give zeros as state at an episode's first step, and after that the last next_state."
        return Card(
            description=" ".join(filter(None, sentences)),
            checkpoint=self.checkpoint.name if self.checkpoint else None,
            train_iter=self.train_iter,
            weights=weights_digest(policy),
            score=score,
            margin=margin,
            wrappers=list(self._wrappers),
            inputs=input_ports(policy, self._value_labels, self._input_notes()),
            outputs=output_ports(policy),
            memory=memory if policy.state_size else None,
        )

    def _score(self) -> tuple[float | None, float | None, str]:
        """The score of these weights, half the width of its 95% interval, and a sentence that says what it is."""
        chosen = (self.result or {}).get("policy") or {}
        is_this_file = self.checkpoint is not None and Path(chosen.get("checkpoint", "")).name == self.checkpoint.name
        is_chosen = is_this_file and chosen.get("fixed_action") == self.fixed_action
        if is_chosen and chosen["train_iter"] == self.train_iter:
            if chosen["score"] is None:
                return None, None, "Its run could not score it."
            interval = f" +/- {chosen['margin']:.3g}" if chosen["margin"] else ""
            limits = "" if chosen.get("feasible", True) else " It is not within its run's limits."
            return chosen["score"], chosen["margin"], f"Its run scored it at {chosen['score']:.5g}{interval}.{limits}"
        if self._logged_score is None:
            return None, None, "It has no score."
        return self._logged_score, None, f"Training's own evaluation of it scored {self._logged_score:.5g}."

    @property
    def _wrappers_in_words(self) -> str:
        return (
            f"It was trained behind wrappers that this file does not hold, innermost first: "
            f"{', '.join(self._wrappers)}. Apply them to its observations and actions as they were in training. "
            "Its inputs and outputs are those of the outermost wrapper, not those of the env inside."
        )

    def _inputs(self) -> dict[str, Elements]:
        return inputs_of(self._policy)

    def _value_labels(self, key: str, place: int) -> Sequence[str]:
        """What each value of an observation's element stands for, if it is a label's index."""
        return ()

    def _input_notes(self) -> Sequence[str]:
        """What a recipient must know to fill in the observation, beside its names."""
        return ()

    def _mention_far_inputs(self, arrays: Arrays) -> None:
        found = {name: text for name, text in far_inputs(self._policy, arrays).items() if name not in self._far_inputs}
        if found:
            self._far_inputs.update(found)
            more = f", and so on for {len(found) - 3} more inputs" if len(found) > 3 else ""
            notify(f"predict: {'; '.join(list(found.values())[:3])}{more}. Check the unit: the action may be far off.")

    def _replaced_by(self, name: str, value: float, checkpoint: Path) -> "TrainedPolicy":
        """The policy of a fixed action, with this one as its `learner`."""
        fixed = TrainedPolicy(FixedActionPolicy(self._policy, value), self.run_dir, checkpoint, self._wrappers)
        fixed.fixed_action, fixed._learner = name, self
        return fixed

    @cached_property
    def _explorer(self) -> Policy:
        """A copy of the policy that shares its weights, but has a random generator of its own.

        Sampling an action in a callback then does not change the run.
        """
        twin = copy.copy(self._policy)
        twin.rng, twin.compiler = np.random.default_rng(np.random.randint(2**31)), Compiler(False)
        twin.shard = Shard()
        return twin

    def _checked(
        self, method: str, obs: Any, action_mask: Any, action_bounds: Any, is_mask_optional: bool = False
    ) -> tuple[Arrays, bool]:
        layout, columns = self._policy.spec.obs, self._policy.obs_columns
        obs = with_known_spellings(obs, self._column_names())
        try:
            arrays, single = self._observations(obs)
            if action_mask is None:
                action_mask = mask_in_columns(obs, layout, columns)
            if action_mask is None and is_mask_optional and layout.has_outside_mask:
                action_mask = np.ones(
                    layout.fields[MASK].shape if single else (rows_in(arrays), *layout.fields[MASK].shape)
                )
            self._add_mask(arrays, action_mask, single)
            self._add_bounds(arrays, action_bounds, single)
        except ContractViolation as violation:
            raise ValueError(f"{method}: {violation}".replace("earlier observations", "those in training")) from None
        return arrays, single

    def _column_names(self) -> list[str]:
        return [name for names in self._policy.obs_columns.values() for name in names]

    def _observations(self, obs: Any) -> tuple[Arrays, bool]:
        """The user's `obs` as a batch of the observation's fields, and whether it was a single observation."""
        return self._read(matched_by_name(obs, self._policy.spec.obs, self._policy.obs_columns))

    def _as_the_env_takes(self, fields: Arrays, single: bool) -> Any:
        layout = self._policy.spec.action
        return layout.per_env(fields)[0] if single else nest(layout.tree, fields.__getitem__)

    def _state_for(self, method: str, arrays: Arrays) -> np.ndarray | None:
        rows = rows_in(arrays)
        if self._state is not None and len(self._state) != rows:
            raise ValueError(f"{method}: the memory is for {len(self._state)} envs, not {rows}. Call reset() first.")
        return Actor(self._policy).first_state(rows) if self._state is None else self._state

    def _read(self, obs: Any) -> tuple[Arrays, bool]:
        layout = self._policy.spec.obs.observed
        is_list = type(obs) is list and type(layout.tree) is not str and bool(obs) and type(obs[0]) is type(layout.tree)
        if layout.sequences and not layout.sequences[0].path:  # a list is then one observation's items
            is_list = False
        rows = len(obs) if is_list else self._batch_size(padded(layout, obs))
        arrays = layout.zeros(1 if rows is None else rows)
        if is_list or rows is None:
            write = padding_writer(layout, arrays)
            for row, one in enumerate(obs if is_list else [obs]):
                write(one, row)
        else:
            padding_writer(layout, arrays, rows=(rows,))(obs, slice(None))
        violations = [violation for _, violation in non_finite_rows(layout, arrays)]
        if violations:
            raise violations[0]
        return arrays, rows is None

    def _add_mask(self, arrays: Arrays, mask: Any, single: bool) -> None:
        policy, spec, label = self._policy, self._policy.spec, "obs['action_mask']"
        if mask is not None and spec.has_mask and not spec.obs.has_outside_mask:
            raise ContractViolation("this policy's mask is obs['action_mask'], so leave out action_mask=.")
        if mask is not None or spec.obs.has_outside_mask:
            field = spec.obs.fields.get(MASK) or mask_field(spec.action, policy.players.agents)
            if field is None:
                raise ContractViolation(f"action_mask is for discrete choices, but the env takes {spec.action}.")
            if mask is None:
                raise ContractViolation(
                    "this policy was trained with an action mask, and could pick a forbidden action without one. "
                    "Pass the env's mask as action_mask=, or all ones if every action is legal."
                )
            label, rows = "action_mask", rows_in(arrays)
            arrays[MASK] = read_mask(mask, label, field, () if single else (rows,), spec.action).reshape(
                rows, *field.shape
            )
        if (MASK in arrays or policy.outputs.masked) and policy.players.has_no_choice(arrays).any():
            raise ContractViolation(f"{mask_label(spec.obs) if spec.obs.picked else label} allows no action.")

    def _add_bounds(self, arrays: Arrays, bounds: Any, single: bool) -> None:
        spec = self._policy.spec
        if spec.obs.has_outside_bounds:
            if bounds is None:
                raise ContractViolation(
                    "this policy was trained with bounds that move, and could pass them without knowing. "
                    "Give the env's bounds as action_bounds=(low, high)."
                )
            arrays[BOUNDS][:] = read_bounds(bounds, BOUNDS, spec.action, None if single else rows_in(arrays))
        elif bounds is not None:
            why = "reads its bounds from the observation" if spec.obs.bounds_keys else "was trained with fixed bounds"
            raise ContractViolation(f"this policy {why}, so leave out action_bounds=.")
        elif spec.obs.bounds_keys:
            check_observed_bounds(spec.obs, spec.action, arrays)

    def _unrestricted(self) -> dict[str, Any]:
        """The arguments of `predict` that allow every action, of those that this policy needs."""
        spec, arguments = self._policy.spec, dict[str, Any]()
        if spec.obs.has_outside_mask:
            arguments[MASK] = np.ones(spec.obs.fields[MASK].shape, bool)
        if spec.obs.has_outside_bounds:
            arguments[BOUNDS] = spec.action.continuous_field.bounds
        return arguments

    def _batch_size(self, obs: Any) -> int | None:
        """The size of the batch `obs`. None for a single observation, or for one that the validator will refuse."""
        layout = self._policy.spec.obs
        key, field = next(iter(layout.fields.items()))
        try:
            shape = numeric_array(layout.flatten(obs)[key], field.label).shape
        except (KeyError, IndexError, TypeError):
            return None
        return shape[0] if len(shape) == len(field.shape) + 1 else None


def _first_row(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _first_row(array) for key, array in value.items()}
    return value[0] if value.ndim > 1 else float(value[0])

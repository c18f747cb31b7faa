"""The task of a run that has logs and no env."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ding_lite.config.schema import validate
from ding_lite.data.dataset_files import name_of
from ding_lite.engine.devices import cpu_copy
from ding_lite.engine.threads import torch_threads
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import MASK, Arrays
from ding_lite.experiment.checkpoint import EnvIdentity
from ding_lite.experiment.section import ReportSection
from ding_lite.logs.codec import codec_in
from ding_lite.logs.conditions import give_aways
from ding_lite.logs.estimator import least_support
from ding_lite.logs.evaluating import HeldOutPart, LogsEvaluator, LogsRanking, part_for_choosing
from ding_lite.logs.fitting import in_pieces
from ding_lite.logs.models import ActionModel
from ding_lite.logs.proposers import of_a_rule, of_the_learner
from ding_lite.logs.reading import Logs, read_logs
from ding_lite.logs.settings import SpacesConfig
from ding_lite.logs.split import Split, record_of_use, split_of, unused_episodes
from ding_lite.logs.trained import TrainedLogsPolicy
from ding_lite.logs.verdict import action_in_words, as_plain, difference_sections, reading_section, verdict_on
from ding_lite.model.inputs import STEP
from ding_lite.policy.data_plan import Dataset
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.files import write_json
from ding_lite.utils.notices import inform, notify
from ding_lite.utils.registry import POLICY_REGISTRY
from ding_lite.utils.seeding import Stream, derive_seed
from ding_lite.worker.baselines import Rules, rules_of
from ding_lite.worker.batch_source import BatchSource
from ding_lite.worker.dataset_source import DatasetSource
from ding_lite.worker.recorded import RecordedData
from ding_lite.worker.task import OpenRequest, OpenTask, Task, TaskConfig

ESTIMATE = "estimate.json"


@dataclass(frozen=True, kw_only=True)
class LogsTask(Task):
    trained_class = TrainedLogsPolicy
    result_files = (ESTIMATE,)
    why_unplayable = "it learnt from logs, with no env. To score it on logs, use -m estimate"
    default_updates = 5000
    policy_defaults = {
        "eval.evaluator.eval_freq": 250,
        "model.actor_head_hidden_size": 64,
        "model.critic_head_hidden_size": 64,
        "learn.target_theta": 0.02,
        "learn.weight_decay": 1.0,
    }

    dataset: Dataset
    spaces: SpacesConfig
    takes_choices: bool
    learns_endings: bool
    baselines: Rules
    opened: list["OpenLogs"] = field(default_factory=list)  # which has the logs, for `after_run`

    @classmethod
    def from_config(cls, config: TaskConfig) -> Self:
        spaces, dataset = (
            validate(SpacesConfig, config.env, "env", "a run with no env"),
            config.policy.data_plan().dataset,
        )
        assert dataset is not None
        if config.evaluation.env or config.evaluation.best_by:
            raise ConfigError("evaluation.env and evaluation.best_by are for a run with an env.")
        rules = {name: rule for name, rule in rules_of(config.evaluation.baselines).items() if rule}
        return cls(
            name=name_of(dataset.source).replace("The ", "the ", not isinstance(dataset.source, str)),
            section=dict(spaces),
            ranking=LogsRanking(clones=not dataset.needs_rewards),
            stop_value=None,
            env_num=0,
            dataset=dataset,
            spaces=spaces,
            takes_choices="discrete" in POLICY_REGISTRY.get(config.policy.type).action_kinds,
            learns_endings=dataset.needs_rewards and not config.policy.data_plan().ignores_endings,
            baselines=rules,
        )

    @classmethod
    def key_naming_code(cls, section: Mapping[str, Any], was_built_in: bool) -> str | None:
        return None

    def identity(self) -> EnvIdentity:
        return EnvIdentity()

    def shipped(self, workers: int) -> Self:
        raise ConfigError("A run that learns from logs has no other processes.")

    def open(self, request: OpenRequest, stack: ExitStack) -> "OpenLogs":
        self.opened[:] = [OpenLogs(self, request)]
        return self.opened[0]

    def after_run(
        self, config: Mapping[str, Any], load_policy: Callable[[], Any], run_dir: Path
    ) -> Sequence[ReportSection]:
        opened, trained = self.opened.pop(), load_policy()
        logs, part, propose = opened.logs, opened.final, of_the_learner(opened.logs, trained._policy)
        with torch_threads(1):
            estimate = part.estimate(propose)
            baselines = {
                name: part.estimate(of_a_rule(logs, rule, f"evaluation.baselines[{name!r}]"))
                for name, rule in self.baselines.items()
                if rule
            }
            differences = difference_sections(logs, part.rows, propose(part.rows))
        write_json(run_dir / ESTIMATE, as_plain(estimate, baselines))
        kind = "later episodes" if opened.split.is_by_time else "episodes"
        episodes = f"{len(part.scored):,} {kind} that took no part in making it"
        verdict = [
            verdict_on(estimate, "this run's policy", episodes, baselines),
            *opened.give_aways,
            f"The policy is the {trained._description}.",
        ]
        return [
            ReportSection("Verdict", "\n".join(verdict), is_verdict=True),
            *differences,
            reading_section(logs.codec),
        ]


class OpenLogs(OpenTask):
    """The logs, read and split. A run that goes on from some weights reads them as those weights did."""

    spec: EnvSpec

    def __init__(self, task: LogsTask, request: OpenRequest) -> None:
        earlier = request.weights_spec.table if isinstance(request.weights_spec, EnvSpec) else None
        self._task, self._seed = task, derive_seed(request.seed, Stream.BUFFER)
        codec = codec_in(earlier) if earlier else None
        self.logs = logs = read_logs(task.dataset, task.spaces, task.takes_choices, codec)
        self.split = split = split_of(logs)
        if request.is_warm_start:
            _refuse_used_episodes(logs, split, earlier)
        table: dict[str, Any] = {
            "codec": logs.codec.model_dump(),
            "used": record_of_use(logs, split, earlier and earlier["used"]),
        }
        table["counts_steps"] = earlier["counts_steps"] if earlier else _critics_need_the_step(logs, task)
        self.spec = replace(logs.codec.spec(), table=table)
        self.most_scores = len(split.final)
        self._choosing = part_for_choosing(logs, split)
        self.final = HeldOutPart.of_a_finished_policy(logs, split.final)
        if request.is_a_trial:  # a study compares many runs, so the final part is kept for its winner
            self.final = self._choosing
        self.give_aways = give_aways(logs)

    def announce(self, policy: Any, run_dir: Path) -> None:
        names = self.logs.codec.names()
        policy.inputs.names.update(names.obs)
        policy.action_names.update(names.action)
        inform(action_in_words(self.logs.codec))
        for sentence in self.give_aways:
            notify(sentence)
        for name, rule in self._task.baselines.items():  # so that a faulty one fails now
            assert rule
            self.final.try_out(of_a_rule(self.logs, rule, f"evaluation.baselines[{name!r}]"))

    def batch_source(self, policy: Policy) -> BatchSource:
        logs, is_a_new_run = self.logs, not policy.clock.train_iter
        rows = logs.rows_of(self.split.learning)
        steps = logs.steps.select(rows[logs.can_be_learnt[rows]])
        if not len(steps):
            raise ConfigError(
                f"{logs.name} has no row to learn from, since none is known to end or to lead to another."
            )
        steps.first[0] = True
        if STEP in policy.inputs.shapes:
            step = logs.step[rows[logs.can_be_learnt[rows]], None].astype(np.float32)
            steps.obs[STEP], steps.next_obs[STEP] = step, step + 1
        if policy.plan.ignores_endings:
            steps.terminated[:] = False
        data = RecordedData(policy, f"{logs.name}, the part for learning", steps, logs.checksum)
        if policy.logs_support is not None:
            if is_a_new_run:
                _fit_support(policy, logs, rows)
            _add_masks(policy, data.rollout.obs, data.rollout.action, data.rollout.next_obs)
        return DatasetSource(policy, data, self._seed)

    def evaluator(self, policy: Policy) -> LogsEvaluator:
        return LogsEvaluator(policy, self._choosing, self.final)

    def __str__(self) -> str:
        if not len(self.split.final):
            return "nothing, since no episodes can be held out"
        return (
            f"{len(self.split.choosing):,} held-out episodes, with {len(self.split.final):,} more kept for the verdict"
        )


def _critics_need_the_step(logs: Logs, task: LogsTask) -> bool:
    """Whether episodes truly end, perhaps at a set length.

    A critic that cannot tell how much is left then values the states that look early, and the policy seeks those.
    """
    truly_ended = logs.steps.terminated[logs.is_last].mean() >= 0.9
    return bool(task.learns_endings and logs.has_whole_episodes and not logs.is_one_step and truly_ended)


def _refuse_used_episodes(logs: Logs, split: Split, earlier: Mapping[str, Any] | None) -> None:
    if earlier and not np.isin(split.final, unused_episodes(logs, earlier["used"])).all():
        raise ConfigError(
            f"The weights that this run starts from have learnt from episodes of {logs.name} that it would keep for "
            "its verdict. Train anew."
        )


def _fit_support(policy: Policy, logs: Logs, rows: np.ndarray) -> None:
    assert policy.logs_support is not None
    inputs = cpu_copy(policy.inputs, policy.device)
    policy.logs_support.load_state_dict(ActionModel(logs, logs.steps.obs, inputs, rows).behaviour.state_dict())
    policy.logs_support.threshold.fill_(dict(policy.cfg)["min_support"] or least_support(len(rows)))


def _add_masks(policy: Policy, obs: Arrays, action: Arrays, next_obs: Arrays) -> None:
    """Have the policy learn among the supported choices. The logged one counts as such, since it has to be valued."""
    if "choice" not in action:
        return
    next_obs[MASK], obs[MASK] = _supported(policy, next_obs), _supported(policy, obs)
    np.put_along_axis(obs[MASK], action["choice"], True, 1)


def _supported(policy: Policy, obs: Arrays) -> np.ndarray:
    masks = in_pieces(lambda piece: {MASK: policy.infer_eagerly(Policy.supported, piece)[MASK]}, obs)
    return masks[MASK]

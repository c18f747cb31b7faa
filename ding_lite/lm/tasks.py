"""The tasks of language models. Their `env` section gives the rows to train on, those held out, and the rewards."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import field_validator

from ding_lite.config.describing import first_unplain_key
from ding_lite.config.nesting import without_keys
from ding_lite.config.schema import Count, Schema, validate
from ding_lite.experiment.checkpoint import EnvIdentity
from ding_lite.experiment.section import ReportSection
from ding_lite.lm.base import TextPolicy, TrainedTextPolicy
from ding_lite.lm.decoder import Completions
from ding_lite.lm.generative import Generative, GenerativeConfig
from ding_lite.lm.held_out import RowsRanking
from ding_lite.lm.pretrained import Pretrained, mention_newer_run
from ding_lite.lm.reward_model import Accuracy, PairSource, RewardModelPolicy
from ding_lite.lm.rewards import RewardConfig, Rewards
from ding_lite.lm.rows import Row, Text, followed_by, form_of, read_rows, text_of
from ding_lite.lm.workers import HeldOut, Sampler
from ding_lite.policy.base import BasePolicy
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import ConfigError, TrainingError
from ding_lite.utils.notices import inform
from ding_lite.utils.seeding import Stream, derive_seed
from ding_lite.worker.batch_source import BatchSource, RolloutSource
from ding_lite.worker.task import OpenRequest, OpenTask, RolloutFormat, Task, TaskConfig

_SAMPLES_SHOWN, _LONGEST_SHOWN = 5, 300
_BUILT_IN_REWARDS = ("exact_answer", "format", "countdown", "reward_model")


class TextEnvConfig(Schema):
    type: Literal["prompts"] = "prompts"
    data: Any
    """A JSONL or JSON file of up to 1 GB, a list of dicts, or a function that returns one."""
    eval_data: Any = None
    """The held-out rows. By default they are taken out of `data`."""
    n_evaluator_episode: Count = 100
    """The most held-out rows to use. No more than a fifth of `data`'s prompts are taken."""
    rewards: list[RewardConfig] = []
    """What scores a completion: each entry is a `function` alone, or a dict."""
    stop_value: float | None = None
    """Stop once the held-out score reaches this."""

    @field_validator("rewards", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value]


class SplitRows(NamedTuple):
    """The training rows and the held-out rows. No prompt is in both lists."""

    training: list[Row]
    held_out: list[Row]


@dataclass(frozen=True, kw_only=True)
class TextTask(Task):
    """The base of the language-model tasks: the training rows, held-out rows and rewards of an `env` section.

    The data is read when it is first needed, and checked before the model is loaded.
    """

    trained_class = TrainedTextPolicy
    log_gap = 1

    env: TextEnvConfig
    has_pairs: bool  # each row has a chosen and a rejected text
    shipped_rows: SplitRows | None = None  # in a copy for another process

    @classmethod
    def from_config(cls, config: TaskConfig) -> Self:
        env, policy = validate(TextEnvConfig, config.env, "env", "a language-model run"), config.policy
        if config.env_setting is not None:
            raise ConfigError("A language-model run has no envs, so it takes no env_setting.")
        if config.evaluation.env or config.evaluation.baselines:
            raise ConfigError(f"The config's evaluation section is for envs, and {policy.type} has none.")
        if policy.offline and env.rewards:
            raise ConfigError("env.rewards has no use in training a reward model.")
        if not (policy.offline or env.rewards):
            raise ConfigError("env.rewards is empty, so nothing would score a completion.")
        section = dict(env) | {"rewards": [dict(reward) for reward in env.rewards]}
        for key in "data", "eval_data":
            if isinstance(section[key], list):
                section[key] = f"<{len(section[key])} rows>"
        groups = policy.collect.n_sample // policy.collect.group_size if isinstance(policy, GenerativeConfig) else 0
        return cls(
            name="prompts",
            section=section,
            ranking=RowsRanking().by(config.evaluation.best_by),
            stop_value=env.stop_value,
            env_num=groups,
            env=env,
            has_pairs=policy.offline,
        )

    @classmethod
    def key_naming_code(cls, section: Mapping[str, Any], was_built_in: bool) -> str | None:
        """The first key of a stored `env` section that needs the user's code or objects, or None.

        A stored section has a description in angle brackets where the user gave rows or a function.
        """
        for key in "data", "eval_data":
            if str(section.get(key)).startswith("<"):
                return key
        is_built_in = all(reward["function"] in _BUILT_IN_REWARDS for reward in section["rewards"])
        return None if is_built_in else "rewards"

    @cached_property
    def rows(self) -> SplitRows:
        if self.shipped_rows:
            return self.shipped_rows
        env, rows = self.env, read_rows(self.env.data, "env.data", self.has_pairs)
        if env.eval_data is None:
            distinct = list({row.key: row for row in rows}.values())
            count = min(env.n_evaluator_episode, max(1, len(distinct) // 5))
            held_out = [distinct[index] for index in np.random.default_rng(0).permutation(len(distinct))[:count]]
        else:
            held_out = read_rows(env.eval_data, "env.eval_data", self.has_pairs)[: env.n_evaluator_episode]
        keys = {row.key for row in held_out}
        training = [row for row in rows if row.key not in keys]
        if not training:
            raise ConfigError("env.data has no prompt that is not held out for evaluation. Give more rows.")
        if env.eval_data is not None and len(training) < len(rows):
            inform(f"{len(rows) - len(training):,} rows of env.data are in env.eval_data too, and are not trained on.")
        return SplitRows(training, held_out)

    def identity(self) -> EnvIdentity:
        text = json.dumps([[row.prompt, row.columns] for rows in self.rows for row in rows], default=str)
        unplain_key = first_unplain_key(without_keys(self.section, ["stop_value"]))
        return EnvIdentity(unplain_key=unplain_key, data=f"checksum {zlib.crc32(text.encode()):08x}")

    def shipped(self, workers: int) -> Self:
        env = self.env.model_copy(update={"data": None, "eval_data": None})
        return replace(self, section={}, env=env, shipped_rows=self.rows)

    def after_run(
        self, config: Mapping[str, Any], load_policy: Callable[[], Any], run_dir: Path
    ) -> Sequence[ReportSection]:
        policy = load_policy()
        try:
            return [] if self.has_pairs else [_completions_section(policy, self.rows.held_out[:_SAMPLES_SHOWN])]
        finally:
            _save(policy._policy.pretrained, run_dir)


class PreferenceTask(TextTask):
    def open(self, request: OpenRequest, stack: ExitStack) -> "OpenPairs":
        return OpenPairs(self, request)


class PromptTask(TextTask):
    def open(self, request: OpenRequest, stack: ExitStack) -> "OpenPrompts":
        return OpenPrompts(self, request)


class OpenRows(OpenTask):
    def __init__(self, task: TextTask, request: OpenRequest) -> None:
        if request.video_folder:
            raise ConfigError("A language model plays in no env, so there is no video to record.")
        self._request = request
        self._training, self._held_out = task.rows
        self.most_scores = len(self._held_out)

    def announce(self, policy: BasePolicy, run_dir: Path) -> None:
        assert isinstance(policy, TextPolicy)
        mention_newer_run(Path(policy.cfg.model.name))
        policy.pretrained.check_can_save(run_dir / "model")
        inform(f"The pretrained model is {policy.cfg.model.name}.")

    def __str__(self) -> str:
        return f"{len(self._training):,} rows and {len(self._held_out):,} held out"


class OpenPairs(OpenRows):
    def batch_source(self, policy: RewardModelPolicy) -> BatchSource:
        policy.pretrained.add_forms(map(form_of, _chosen_texts(self._training)))
        return PairSource(policy, self._training, derive_seed(self._request.seed, Stream.BUFFER))

    def evaluator(self, policy: RewardModelPolicy) -> Accuracy:
        remedy = "Write the held-out pairs in the form of the training pairs."
        policy.pretrained.check_forms(_chosen_texts(self._held_out), "The reward model", remedy)
        return Accuracy(policy, self._held_out)


class OpenPrompts(OpenRows):
    def __init__(self, task: TextTask, request: OpenRequest) -> None:
        super().__init__(task, request)
        rows = self._training + self._held_out
        self._rewards = Rewards(task.env.rewards, rows)
        self._rewards.try_on(rows, Clock(max_train_iter=request.clock.max_train_iter))

    def batch_source(self, policy: Generative) -> BatchSource:
        return RolloutSource(policy)

    def collector(self, policy: Generative) -> Sampler:
        request = self._request
        stream = request.training.stream if request.training else ()
        order = derive_seed(request.seed, Stream.COLLECTOR, request.clock.env_step, *stream)
        return Sampler(policy, self._training, self._rewards, order)

    def evaluator(self, policy: Generative) -> HeldOut:
        return HeldOut(policy, self._held_out, self._rewards)

    def rollout_format(self, policy: Generative) -> RolloutFormat:
        collect, vocabulary = policy.cfg.collect, (0, policy.pretrained.vocabulary)
        tokens = np.zeros((1, collect.max_completion_len), np.int64)
        completion = Completions(tokens, tokens.astype(np.float32), tokens[:, 0], np.ones(1, bool))
        limits = {
            "obs/prompt": vocabulary,
            "obs/length": (1, collect.max_prompt_len + 1),
            "action/tokens": vocabulary,
            "action/length": (1, collect.max_completion_len + 1),
            "action/steps": (1, collect.n_sample * (collect.max_refills + 1) + 1),
        }
        return RolloutFormat(policy.rollout_of([[0]], completion, np.zeros(1)), limits)


def _completions_section(policy: TrainedTextPolicy, rows: Sequence[Row]) -> ReportSection:
    pairs = zip((text_of(row.prompt) for row in rows), policy.predict([row.prompt for row in rows]))
    lines = (f"{prompt[-_LONGEST_SHOWN:]!r}\n  -> {reply[:_LONGEST_SHOWN]!r}" for prompt, reply in pairs)
    return ReportSection("The run's policy on held-out prompts", "\n".join(lines))


def _chosen_texts(rows: Sequence[Row]) -> Iterator[Text]:
    return (followed_by(row.prompt, row.columns["chosen"]) for row in rows)


def _save(pretrained: Pretrained, run_dir: Path) -> None:
    folder = run_dir / "model"
    try:
        pretrained.save(folder, last_use=True)
    except Exception as error:  # safetensors reports a full disk with an error of its own
        raise TrainingError(
            f"{folder} could not be written: {type(error).__name__}: {error}. The training is safe in the run's "
            f"checkpoints, and -m export --load-path {run_dir} writes the model from them."
        ) from error
    inform(f"The run's policy, for from_pretrained: {folder}")

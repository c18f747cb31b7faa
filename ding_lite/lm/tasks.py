"""The tasks of language models. Their `env` section gives the rows to train on, those held out, and the rewards."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import TypeAdapter, field_validator

from ding_lite.config.schema import Count, Schema, validate
from ding_lite.data.rollout import Rollout
from ding_lite.experiment.section import ReportSection
from ding_lite.lm.base import TextConfig, TextPolicy, TextSpec, TrainedTextPolicy
from ding_lite.lm.decoder import Completions
from ding_lite.lm.generative import Generative, GenerativeConfig
from ding_lite.lm.pretrained import Pretrained, mention_newer_run
from ding_lite.lm.reward_model import Accuracy, PairSource, RewardModelPolicy
from ding_lite.lm.rewards import RewardConfig, Rewards
from ding_lite.lm.rows import Row, Text, followed_by, form_of, read_rows, text_of
from ding_lite.lm.workers import HeldOut, Sampler
from ding_lite.model.custom import CustomModule
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.settings import PolicyConfig
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import ConfigError, TrainingError
from ding_lite.utils.notices import inform
from ding_lite.utils.registry import POLICY_REGISTRY
from ding_lite.utils.seeding import Stream, derive_seed, seed_shared_generators
from ding_lite.worker.batch_source import BatchSource, RolloutSource
from ding_lite.worker.task import OpenRequest, Task

_SAMPLES_SHOWN, _LONGEST_SHOWN = 5, 300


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


class TextTask(Task):
    """The data is read when it is first needed, and checked before the model is loaded."""

    name, log_gap, trained, env_num = "prompts", 1, TrainedTextPolicy, 0
    cfg: TextConfig

    def __init__(self, env: TextEnvConfig, cfg: TextConfig) -> None:
        self._env, self.cfg, self.stop_value = env, cfg, env.stop_value

    @classmethod
    def from_section(cls, section: Mapping[str, Any], policy: Any, setting: Any, theirs: bool) -> Self:
        env = validate(TextEnvConfig, section, "env", "a language-model run")
        if setting is not None:
            raise ConfigError("A language-model run has no envs, so it takes no env_setting.")
        if policy.offline == bool(env.rewards):
            raise ConfigError(
                "env.rewards has no use in training a reward model."
                if policy.offline
                else "env.rewards is empty, so nothing would score a completion."
            )
        return cls(env, policy)

    @classmethod
    def read_spec(cls, plain: Mapping[str, Any]) -> TextSpec:
        return TypeAdapter(TextSpec).validate_python(plain)

    @classmethod
    def new_policy(
        cls, cfg: PolicyConfig, spec: Any, seed: int, custom: CustomModule | None, clock: Clock, built_in: str | None
    ) -> BasePolicy:
        if custom:
            raise ConfigError(
                f"{cfg.type} takes no {custom.argument}=. Save it, and give its folder as policy.model.name."
            )
        return POLICY_REGISTRY.get(cfg.type)(cfg, seed, clock)

    @cached_property
    def rows(self) -> tuple[list[Row], list[Row]]:
        """For training, and held out. No prompt is in both."""
        cfg, rows = self._env, read_rows(self._env.data, "env.data", self.cfg.offline)
        if cfg.eval_data is None:
            distinct = list({row.key: row for row in rows}.values())
            count = min(cfg.n_evaluator_episode, max(1, len(distinct) // 5))
            held_out = [distinct[index] for index in np.random.default_rng(0).permutation(len(distinct))[:count]]
        else:
            held_out = read_rows(cfg.eval_data, "env.eval_data", self.cfg.offline)[: cfg.n_evaluator_episode]
        keys = {row.key for row in held_out}
        training = [row for row in rows if row.key not in keys]
        if not training:
            raise ConfigError("env.data has no prompt that is not held out for evaluation. Give more rows.")
        if cfg.eval_data is not None and len(training) < len(rows):
            inform(f"{len(rows) - len(training):,} rows of env.data are in env.eval_data too, and are not trained on.")
        return training, held_out

    def section(self) -> dict[str, Any]:
        keys = dict(self._env) | {"rewards": [dict(reward) for reward in self._env.rewards]}
        return keys | {key: f"<{len(keys[key])} rows>" for key in ("data", "eval_data") if isinstance(keys[key], list)}

    def identity(self) -> dict[str, Any]:
        text = json.dumps([[row.prompt, row.columns] for rows in self.rows for row in rows], default=str)
        return {"unplain_key": "type", "data": f"checksum {zlib.crc32(text.encode()):08x}"}

    def shipped(self, workers: int) -> Self:
        task = type(self)(self._env.model_copy(update={"data": None, "eval_data": None}), self.cfg)
        vars(task)["rows"] = self.rows
        return task

    def open(self, opening: OpenRequest, stack: ExitStack) -> None:
        if opening.replay_path:
            raise ConfigError(f"{self.cfg.type} plays in no env, so there is no video to record.")
        self._opening, (self._training, self._held_out) = opening, self.rows
        self.most_scores = len(self._held_out)

    def policy(self, custom: CustomModule | None, stream: tuple[int, ...] = ()) -> BasePolicy:
        root, clock = self._opening.seed, self._opening.clock
        seed_shared_generators(derive_seed(root, Stream.GLOBAL))
        return self.new_policy(self.cfg, None, derive_seed(root, Stream.POLICY, *stream), custom, clock, None)

    def before_run(self, policy: TextPolicy, run_dir: Path) -> None:
        mention_newer_run(Path(self.cfg.model.name))
        policy.pretrained.check_can_save(run_dir / "model")

    def after_run(self, cfg: Mapping[str, Any], chosen: Callable[[], Any], run_dir: Path) -> Sequence[ReportSection]:
        policy = chosen()
        try:
            return self._report_on(policy)
        finally:
            _save(policy._policy.pretrained, run_dir)

    def _report_on(self, policy: TrainedTextPolicy) -> Sequence[ReportSection]:
        """Called with the run's policy, before it is saved."""
        return []

    def __str__(self) -> str:
        return f"{self.cfg.model.name}, {len(self._training):,} rows and {len(self._held_out):,} held out"


class PreferenceTask(TextTask):
    def batch_source(self, policy: RewardModelPolicy) -> BatchSource:
        return PairSource(policy, self._training, derive_seed(self._opening.seed, Stream.BUFFER))

    def policy(self, custom: CustomModule | None, stream: tuple[int, ...] = ()) -> BasePolicy:
        policy: Any = super().policy(custom, stream)
        policy.pretrained.add_forms(map(form_of, _chosen_texts(self._training)))
        return policy

    def evaluator(self, policy: RewardModelPolicy) -> Accuracy:
        remedy = "Write the held-out pairs in the form of the training pairs."
        policy.pretrained.check_forms(_chosen_texts(self._held_out), "The reward model", remedy)
        return Accuracy(policy, self._held_out)


class PromptTask(TextTask):
    cfg: GenerativeConfig

    def __init__(self, env: TextEnvConfig, cfg: GenerativeConfig) -> None:
        super().__init__(env, cfg)
        self.env_num = cfg.collect.n_sample // cfg.collect.group_size

    def open(self, opening: OpenRequest, stack: ExitStack) -> None:
        super().open(opening, stack)
        self._rewards = Rewards(self._env.rewards, self._training + self._held_out)
        self._rewards.try_on(self._training + self._held_out, Clock(max_train_iter=opening.clock.max_train_iter))

    def batch_source(self, policy: Generative) -> BatchSource:
        return RolloutSource(policy)

    def collector(self, policy: Generative) -> Sampler:
        root, clock, share = self._opening.seed, self._opening.clock, self._opening.training
        order = derive_seed(root, Stream.COLLECTOR, clock.env_step, *(share.stream if share else ()))
        return Sampler(policy, self._training, self._rewards, order)

    def evaluator(self, policy: Generative) -> HeldOut:
        return HeldOut(policy, self._held_out, self._rewards)

    def example_rollout(self, policy: Generative) -> tuple[Rollout, dict[str, Any]]:
        collect, words = self.cfg.collect, (0, policy.pretrained.vocabulary)
        tokens = np.zeros((1, collect.max_completion_len), np.int64)
        completion = Completions(tokens, tokens.astype(np.float32), tokens[:, 0], np.ones(1, bool))
        most = {"obs/length": collect.max_prompt_len, "action/length": collect.max_completion_len}
        most["action/steps"] = collect.n_sample * (collect.max_refills + 1)
        limits = {name: (1, count + 1) for name, count in most.items()} | {"obs/prompt": words, "action/tokens": words}
        return policy.rollout_of([[0]], completion, np.zeros(1)), limits

    def _report_on(self, policy: TrainedTextPolicy) -> Sequence[ReportSection]:
        rows = self._held_out[:_SAMPLES_SHOWN]
        pairs = zip((text_of(row.prompt) for row in rows), policy.predict([row.prompt for row in rows]))
        lines = (f"{prompt[-_LONGEST_SHOWN:]!r}\n  -> {reply[:_LONGEST_SHOWN]!r}" for prompt, reply in pairs)
        return [ReportSection("The run's policy on held-out prompts", "\n".join(lines))]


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

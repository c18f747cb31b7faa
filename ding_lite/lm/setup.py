"""The `env` section of a language-model config: the rows to train on, those held out, and the rewards."""

import json
import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import field_validator

from ding_lite.config.schema import Count, Schema, validate
from ding_lite.experiment.section import ReportSection
from ding_lite.lm.rewards import RewardConfig
from ding_lite.lm.rows import Row, read_rows, text_of
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import inform, notify

_SAMPLES_SHOWN, _LONGEST_SHOWN = 5, 300


class TextEnvConfig(Schema):
    type: Literal["prompts"] = "prompts"
    data: Any
    """A JSONL or JSON file of up to 1 GB, a list of dicts, or a function that returns one."""
    eval_data: Any = None
    """The held-out rows. By default they are taken out of `data`."""
    n_evaluator_episode: Count = 100
    """The most held-out rows to use. No more than a fifth of `data`'s prompts are taken."""
    rewards: list[RewardConfig] = []  # noqa: RUF012
    """What scores a completion: each entry is a `function` alone, or a dict."""
    stop_value: float | None = None
    """Stop once the held-out score reaches this."""

    @field_validator("rewards", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value]


class TextSetup:
    """What `EnvSection` is to other runs. The data is read when it is first needed."""

    name = "prompts"

    def __init__(self, cfg: TextEnvConfig, pairs: bool) -> None:
        self.cfg, self._pairs = cfg, pairs

    @classmethod
    def from_section(cls, section: Any, setting: Any, policy: Any) -> "TextSetup":
        pairs = policy.offline
        cfg = validate(TextEnvConfig, section, "env", "a language-model run")
        if setting is not None:
            raise ConfigError("A language-model run has no envs, so it takes no env_setting.")
        if pairs == bool(cfg.rewards):
            raise ConfigError(
                "env.rewards has no use in training a reward model."
                if pairs
                else "env.rewards is empty, so nothing would score a completion."
            )
        return cls(cfg, pairs)

    @cached_property
    def rows(self) -> tuple[list[Row], list[Row]]:
        """For training, and held out. No prompt is in both."""
        cfg, rows = self.cfg, read_rows(self.cfg.data, "env.data", self._pairs)
        if cfg.eval_data is None:
            distinct = list({row.key: row for row in rows}.values())
            count = min(cfg.n_evaluator_episode, max(1, len(distinct) // 5))
            held_out = [distinct[index] for index in np.random.default_rng(0).permutation(len(distinct))[:count]]
        else:
            held_out = read_rows(cfg.eval_data, "env.eval_data", self._pairs)[: cfg.n_evaluator_episode]
        keys = {row.key for row in held_out}
        training = [row for row in rows if row.key not in keys]
        if not training:
            raise ConfigError("env.data has no prompt that is not held out for evaluation. Give more rows.")
        if cfg.eval_data is not None and len(training) < len(rows):
            notify(f"{len(rows) - len(training):,} rows of env.data are in env.eval_data too, and are not trained on.")
        return training, held_out

    def hook(self, name: str) -> Any:
        return getattr(self, name, None)

    def section(self) -> dict[str, Any]:
        own = dict(self.cfg) | {"rewards": [dict(reward) for reward in self.cfg.rewards]}
        return own | {key: f"<{len(own[key])} rows>" for key in ("data", "eval_data") if isinstance(own[key], list)}

    def identity(self) -> dict[str, Any]:
        text = json.dumps([[row.prompt, row.columns] for rows in self.rows for row in rows], default=str)
        return {"unplain_key": "type", "data": f"checksum {zlib.crc32(text.encode()):08x}"}

    def shipped(self, workers: int) -> "TextSetup":
        """With the rows themselves, so that no other machine needs the files."""
        own = TextSetup(self.cfg.model_copy(update={"data": None, "eval_data": None}), self._pairs)
        vars(own)["rows"] = self.rows
        return own

    def after_run(self, cfg: Any, policy: Any, run_dir: Path) -> Sequence[ReportSection]:
        try:
            return [] if self._pairs else self._samples(policy)
        finally:
            policy._policy.pretrained.save(run_dir / "model", last_use=True)
            inform(f"The best model, for from_pretrained: {run_dir / 'model'}")

    def _samples(self, policy: Any) -> Sequence[ReportSection]:
        rows = self.rows[1][:_SAMPLES_SHOWN]
        pairs = zip((text_of(row.prompt) for row in rows), policy.predict([row.prompt for row in rows]))
        lines = (f"{prompt[-_LONGEST_SHOWN:]!r}\n  -> {reply[:_LONGEST_SHOWN]!r}" for prompt, reply in pairs)
        return [ReportSection("The best model on held-out prompts", "\n".join(lines))]

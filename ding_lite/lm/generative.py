"""One clipped policy-gradient update over tokens, on which the algorithms differ only in their advantages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from ding_lite.config.schema import BatchSize, Count, EnvCount, Natural, NonNegative, Positive, Steps, Width
from ding_lite.data.rollout import Rollout
from ding_lite.lm.base import TextConfig, TextLearnConfig, TextPolicy
from ding_lite.lm.decoder import Completions, Decoder
from ding_lite.lm.rows import Row, Text
from ding_lite.policy.base import Metrics
from ding_lite.policy.data_plan import Collection, DataPlan, Rollouts
from ding_lite.policy.settings import CollectConfig
from ding_lite.rl_utils.losses import kl_estimate, token_weights
from ding_lite.rl_utils.moments import standardised
from ding_lite.rl_utils.policy_gradient import clipped_surrogate, lag_weights
from ding_lite.utils.errors import ConfigError, check_divides

Aggregation = Literal["seq-mean-token-mean", "token-mean", "seq-mean-token-sum", "seq-mean-token-sum-norm"]


class SamplingConfig(CollectConfig):
    n_sample: EnvCount = 64
    """Completions in one collection. Each counts as one env step, as does each that `max_refills` discards."""
    group_size: Width = 8
    """Completions of each prompt."""
    temperature: Positive = 1.0
    """Of sampling, and of every log-probability. Evaluation is greedy."""
    max_prompt_len: Steps = 256
    """Tokens. A longer prompt is refused at the start."""
    max_completion_len: Steps = 128
    """Tokens."""
    stop_tokens: list[str] = []
    """Single tokens that end a completion, beside all those that the model and its tokenizer name."""
    max_refills: Natural = 0
    """Dynamic sampling: how often to sample anew in place of the groups whose rewards are all equal."""
    overlong_len: Natural | None = 0
    """Over this many tokens before the limit, the score falls by up to `overlong_penalty`. None is a fifth of it."""
    overlong_penalty: Positive = 1.0
    """What is taken off at the limit."""


class GenerativeLearnConfig(TextLearnConfig):
    batch_size: BatchSize | None = None  # type: ignore[assignment]
    """Completions in one gradient step; by default the whole collection."""
    epoch_per_collect: Count = 1
    """Passes over each collection."""
    clip_ratio: Positive = 0.2
    """How far the probability ratio may move from 1 and still earn."""
    clip_ratio_high: Positive | None = None
    """Upwards, if that differs."""
    dual_clip: Annotated[float, Field(gt=1)] | None = None
    """The largest ratio by which a token of negative advantage is weighed."""
    kl_weight: NonNegative = 0.0
    """The weight in the loss of the divergence from the pretrained model (the k3 estimate)."""
    loss_aggregation: Aggregation = "seq-mean-token-mean"
    """How tokens' losses make the batch's. The last divides by `max_completion_len`."""
    reward_clip: Positive | None = None
    """Scores are first clipped to plus or minus this."""
    adv_norm: bool = False
    """Whiten the advantages over a collection's tokens."""
    advantage_clip: Positive | None = None
    """Advantages are last clipped to plus or minus this."""


class GenerativeConfig(TextConfig):
    task: ClassVar[str] = "prompts"
    has_critic: ClassVar[bool] = False
    collect: SamplingConfig = SamplingConfig()
    learn: GenerativeLearnConfig = GenerativeLearnConfig()

    @model_validator(mode="after")
    def _sizes_divide(self) -> Self:
        collect, total = self.collect, "policy.collect.n_sample"
        check_divides(total, collect.n_sample, "policy.collect.group_size", collect.group_size)
        check_divides(total, collect.n_sample, "policy.learn.batch_size", self.learn.batch_size or 1)
        if collect.group_size < 2 and (collect.max_refills or not self.has_critic):
            raise ValueError("collect.group_size must be at least 2, since completions are compared within a group")
        if (collect.overlong_len or 0) > collect.max_completion_len:
            raise ValueError("collect.overlong_len must not exceed collect.max_completion_len")
        return self

    @property
    def needs_reference(self) -> bool:
        return bool(self.learn.kl_weight)

    def data_plan(self) -> DataPlan:
        collection = Collection(self.collect.n_sample, group_size=self.collect.group_size)
        return DataPlan(Rollouts(), collection, self.learn.batch_size or self.collect.n_sample)


@dataclass
class Sampled:
    """Completions, with columns that have an entry for each of their tokens, row after row."""

    prompts: list[list[int]]
    completions: list[list[int]]
    columns: dict[str, np.ndarray]

    @property
    def lengths(self) -> np.ndarray:
        return np.array([len(row) for row in self.completions], np.int64)

    def select(self, rows: np.ndarray) -> "Sampled":
        """`rows` must rise."""
        tokens = np.isin(np.arange(len(self.prompts)), rows).repeat(self.lengths)
        columns = {name: column[tokens] for name, column in self.columns.items()}
        return Sampled([self.prompts[row] for row in rows], [self.completions[row] for row in rows], columns)

    def pieces(self, rows: int) -> Iterator["Sampled"]:
        count = len(self.prompts)
        return (self.select(np.arange(start, min(start + rows, count))) for start in range(0, count, rows))


class Generative(TextPolicy):
    cfg: GenerativeConfig
    pretrained: Decoder

    def advantages(self, score: np.ndarray, sampled: Sampled) -> np.ndarray:
        """For each token, from each completion's score. One that no reward judged scores NaN, and must get 0."""
        raise NotImplementedError

    def value_loss(self, hidden: Tensor, columns: dict[str, Tensor]) -> tuple[Tensor, float]:
        """With `has_critic`: its loss, summed over these tokens, and that loss's weight."""
        raise NotImplementedError

    def load(self) -> Decoder:
        return Decoder(self.cfg.model, self.device, self.cfg.collect.stop_tokens, self.cfg.needs_reference)

    def tokens_of(self, text: Text, place: str) -> list[int]:
        tokens, collect, room = self.pretrained.tokens_of(text, place), self.cfg.collect, self.pretrained.longest
        if not 0 < len(tokens) <= collect.max_prompt_len:
            raise ConfigError(
                f"{place}: the prompt has {len(tokens):,} tokens, and policy.collect.max_prompt_len is "
                f"{collect.max_prompt_len}."
            )
        if len(tokens) + collect.max_completion_len > room:
            raise ConfigError(
                f"{place}: the prompt has {len(tokens):,} tokens, which leaves no room for "
                f"policy.collect.max_completion_len, {collect.max_completion_len}, in the model's {room:,}."
            )
        return tokens

    def sample(self, prompts: Sequence[list[int]], greedy: bool = False) -> Completions:
        self.threads.adapt()
        collect = self.cfg.collect
        copies, rng = (1, None) if greedy else (collect.group_size, self.rng)
        return self.pretrained.sample(prompts, copies, collect.max_completion_len, collect.temperature, rng)

    def answers(self, rows: Sequence[Row]) -> list[Any]:
        return self.pretrained.texts(self.sample([self.tokens_of(row.prompt, row.place) for row in rows], greedy=True))

    def rollout_of(self, prompts: Sequence[list[int]], sampled: Completions, score: np.ndarray) -> Rollout:
        """Each completion is a whole episode, and those of a group are neighbours. An unjudged one scores NaN."""
        rows, width = len(prompts), self.cfg.collect.max_prompt_len
        table = np.array([prompt + [0] * (width - len(prompt)) for prompt in prompts], np.int64)
        obs = {"prompt": table, "length": np.array([len(prompt) for prompt in prompts], np.int64)}
        action = {"tokens": sampled.tokens, "log_prob": sampled.log_prob, "length": sampled.length}
        action |= {"judged": ~np.isnan(score), "steps": np.ones(rows, np.int64)}
        whole, score = np.ones(rows, bool), np.nan_to_num(score)
        return Rollout(
            obs, action, score.astype(np.float32), sampled.stopped, {}, np.zeros(rows, np.int64), whole, whole
        )

    def steps_in(self, rollout: Rollout) -> int:
        """With the completions that dynamic sampling discarded."""
        return int(rollout.action["steps"].sum())

    def minibatches(self, rollout: Rollout) -> Iterator[Sampled]:
        learn, collect, obs, action = self.cfg.learn, self.cfg.collect, rollout.obs, rollout.action
        real = np.arange(collect.max_completion_len) < action["length"][:, None]
        sampled = Sampled(
            [row[:length].tolist() for row, length in zip(obs["prompt"], obs["length"])],
            [row[:length].tolist() for row, length in zip(action["tokens"], action["length"])],
            {"log_prob": action["log_prob"][real]},
        )
        if self.cfg.needs_reference:
            sampled.columns["reference"] = (
                torch.cat([log_prob for log_prob, _ in self.passes(sampled, True)]).cpu().numpy()
            )
        score = np.where(action["judged"], _clipped(rollout.reward, learn.reward_clip), np.float32("nan"))
        advantage, judged = self.advantages(score, sampled), action["judged"].repeat(sampled.lengths)
        if learn.adv_norm:
            advantage[judged] = standardised(advantage[judged])
        sampled.columns["advantage"] = _clipped(advantage, learn.advantage_clip)
        if self.data_lags:  # as in `PolicyGradient.log_probs`
            now = torch.cat([log_prob for log_prob, _ in self.passes(sampled)]).cpu().numpy()
            sampled.columns["advantage"] *= lag_weights(now, sampled.columns["log_prob"])
            sampled.columns["log_prob"] = now
        groups = np.arange(len(rollout)).reshape(-1, collect.group_size)
        for _ in range(learn.epoch_per_collect):
            order = self.rng.permutation(groups).ravel()  # whole groups, which share the reading of their prompt
            for rows in np.array_split(order, max(1, len(order) // (learn.batch_size or len(order)))):
                yield sampled.select(np.sort(rows))

    @torch.no_grad()
    def passes(self, sampled: Sampled, as_reference: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
        for piece in sampled.pieces(self.cfg.learn.micro_batch_size):
            yield self.pretrained.score(piece.prompts, piece.completions, self.cfg.collect.temperature, as_reference)

    def update(self, batch: Sampled) -> Metrics:
        learn, lengths = self.cfg.learn, batch.lengths
        batch.columns["weight"] = token_weights(lengths, learn.loss_aggregation, self.cfg.collect.max_completion_len)
        rows = np.arange(len(lengths))
        if not (learn.kl_weight or self.cfg.has_critic):  # then a row of no advantage has no gradient
            rows = np.unique(rows.repeat(lengths)[batch.columns["advantage"] != 0])
        share = self.shard.size if len(rows) >= self.shard.size else 1
        terms, ratios = dict.fromkeys(["policy_loss"], torch.zeros((), device=self.device)), [torch.ones(0)]
        for piece in batch.select(self.shard.part(rows)).pieces(learn.micro_batch_size):
            columns = self.tensors({name: column.astype(np.float32) for name, column in piece.columns.items()})
            log_prob, hidden = self.pretrained.score(piece.prompts, piece.completions, self.cfg.collect.temperature)
            ratio = (log_prob - columns["log_prob"]).exp()
            losses = clipped_surrogate(
                ratio, columns["advantage"], learn.clip_ratio, learn.clip_ratio_high, learn.dual_clip
            )
            losses_by_name = {"policy_loss": losses @ columns["weight"]}
            total = losses_by_name["policy_loss"]
            if learn.kl_weight:
                losses_by_name["kl"] = kl_estimate(log_prob, columns["reference"]) @ columns["weight"]
                total = total + learn.kl_weight * losses_by_name["kl"]
            if self.cfg.has_critic:
                value_loss, value_weight = self.value_loss(hidden, columns)
                losses_by_name["value_loss"] = value_loss / lengths.sum()
                total = total + value_weight * losses_by_name["value_loss"]
            self.optimiser.accumulate(total * share)
            terms = {name: terms.get(name, 0) + share * term.detach() for name, term in losses_by_name.items()}
            ratios.append(ratio.detach().cpu())
        moved = torch.cat(ratios) - 1
        clipped = (moved < -learn.clip_ratio) | (moved > (learn.clip_ratio_high or learn.clip_ratio))
        watched = {"ratio_error": moved.abs().max(), "clipped_share": clipped.float()} if len(moved) else {}
        return self.optimiser.apply_accumulated(**terms) | watched


def _clipped(values: np.ndarray, limit: float | None) -> np.ndarray:
    return values if limit is None else values.clip(-limit, limit)

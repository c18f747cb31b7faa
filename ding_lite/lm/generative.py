"""The clipped policy-gradient update over tokens. The language-model algorithms differ only in their advantages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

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
    """Completions sampled for each prompt, which make one group."""
    temperature: Positive = 1.0
    """The softmax temperature for sampling and for every log-probability. Evaluation is greedy."""
    max_prompt_len: Steps = 256
    """The most tokens in a prompt. A longer prompt is refused before training starts."""
    max_completion_len: Steps = 128
    """The most tokens in a completion. A longer completion is cut off."""
    stop_tokens: list[str] = []
    """Single tokens that end a completion, in addition to the end tokens of the model and its tokenizer."""
    max_refills: Natural = 0
    """Dynamic sampling: how many times in a collection to replace the groups whose rewards are all equal."""
    overlong_len: Natural | None = 0
    """The length penalty grows from 0 to `overlong_penalty` over this many tokens before `max_completion_len`. None
    means a fifth of `max_completion_len`."""
    overlong_penalty: Positive = 1.0
    """What is subtracted from the score of a completion of `max_completion_len` tokens."""


class GenerativeLearnConfig(TextLearnConfig):
    batch_size: BatchSize | None = None  # type: ignore[assignment]
    """Completions in one gradient step; by default the whole collection."""
    epoch_per_collect: Count = 1
    """Passes over each collection."""
    clip_ratio: Positive = 0.2
    """PPO's ε: the loss stops rewarding a token whose probability ratio has moved this far from 1."""
    clip_ratio_high: Positive | None = None
    """A separate ε for ratios above 1. By default `clip_ratio`."""
    dual_clip: Annotated[float, Field(gt=1)] | None = None
    """Dual-clip PPO: the cap on the probability ratio of a token with a negative advantage."""
    kl_weight: NonNegative = 0.0
    """The weight in the loss of the KL divergence from the pretrained model (the k3 estimate)."""
    loss_aggregation: Aggregation = "seq-mean-token-mean"
    """How the tokens' losses are combined. `seq-mean-token-sum-norm` divides each sum by `max_completion_len`."""
    reward_clip: Positive | None = None
    """Clip scores to plus or minus this, before advantages are computed."""
    adv_norm: bool = False
    """Whiten the advantages over a collection's tokens."""
    advantage_clip: Positive | None = None
    """Clip advantages to plus or minus this, after `adv_norm`."""


class GenerativeConfig(TextConfig):
    task: ClassVar[str] = "prompts"
    has_critic: ClassVar[bool] = False
    collect: SamplingConfig = SamplingConfig()
    learn: GenerativeLearnConfig = GenerativeLearnConfig()

    @model_validator(mode="after")
    def _sizes_divide(self) -> Self:
        collect = self.collect
        check_divides("policy.collect.n_sample", collect.n_sample, "policy.collect.group_size", collect.group_size)
        check_divides(
            "policy.collect.n_sample", collect.n_sample, "policy.learn.batch_size", self.learn.batch_size or 1
        )
        if collect.group_size < 2 and (collect.max_refills or not self.has_critic):
            raise ValueError("collect.group_size must be at least 2, since completions are compared within a group")
        if (collect.overlong_len or 0) > collect.max_completion_len:
            raise ValueError("collect.overlong_len must not exceed collect.max_completion_len")
        return self

    @property
    def needs_reference(self) -> bool:
        """Whether a KL term needs the pretrained model's log-probabilities."""
        return bool(self.learn.kl_weight)

    def data_plan(self) -> DataPlan:
        collection = Collection(self.collect.n_sample, group_size=self.collect.group_size)
        return DataPlan(Rollouts(), collection, self.learn.batch_size or self.collect.n_sample)


@dataclass
class Sampled:
    """Completions to learn from, each with its prompt, as lists of token ids.

    Each column has shape (tokens,): one entry for every token of the first completion, then of the second, and so on.
    """

    prompts: list[list[int]]
    completions: list[list[int]]
    columns: dict[str, np.ndarray]

    @property
    def lengths(self) -> np.ndarray:
        return np.array([len(row) for row in self.completions], np.int64)

    def select(self, rows: np.ndarray) -> "Sampled":
        """The completions at the indices `rows`, which must be in increasing order."""
        tokens = np.isin(np.arange(len(self.prompts)), rows).repeat(self.lengths)
        columns = {name: column[tokens] for name, column in self.columns.items()}
        return Sampled([self.prompts[row] for row in rows], [self.completions[row] for row in rows], columns)

    def micro_batches(self, size: int) -> Iterator["Sampled"]:
        count = len(self.prompts)
        for start in range(0, count, size):
            yield self.select(np.arange(start, min(start + size, count)))


class Generative(TextPolicy):
    """A causal language model that learns from the scores of its completions. A subclass gives `advantages`."""

    cfg: GenerativeConfig
    pretrained: Decoder

    def advantages(self, score: np.ndarray, sampled: Sampled) -> np.ndarray:
        """Each token's advantage, (tokens,), from each completion's `score`, (completions,).

        A completion that no reward function judged has the score NaN, and its tokens must get 0.
        """
        raise NotImplementedError

    def value_loss(self, hidden: Tensor, columns: dict[str, Tensor]) -> tuple[Tensor, float]:
        """With `has_critic`: the critic's loss summed over `hidden`, (tokens, hidden size), and that loss's weight."""
        raise NotImplementedError

    def load(self) -> Decoder:
        return Decoder(self.cfg.model, self.device, self.cfg.collect.stop_tokens, self.cfg.needs_reference)

    def tokens_of(self, text: Text, place: str) -> list[int]:
        """A prompt's token ids. A prompt that is too long is refused, and `place` says where it came from."""
        tokens = self.pretrained.tokens_of(text, place)
        collect = self.cfg.collect
        context_len = self.pretrained.context_len
        if not 0 < len(tokens) <= collect.max_prompt_len:
            raise ConfigError(
                f"{place}: the prompt has {len(tokens):,} tokens, and policy.collect.max_prompt_len is "
                f"{collect.max_prompt_len}."
            )
        if len(tokens) + collect.max_completion_len > context_len:
            raise ConfigError(
                f"{place}: the prompt has {len(tokens):,} tokens, which leaves no room for "
                f"policy.collect.max_completion_len, {collect.max_completion_len}, in the model's {context_len:,}."
            )
        return tokens

    def sample(self, prompts: Sequence[list[int]], greedy: bool = False) -> Completions:
        """Sample `group_size` completions of each prompt, or with `greedy` decode one completion of each."""
        self.threads.adapt()
        collect = self.cfg.collect
        copies = 1 if greedy else collect.group_size
        rng = None if greedy else self.rng
        return self.pretrained.sample(prompts, copies, collect.max_completion_len, collect.temperature, rng)

    def answers(self, rows: Sequence[Row]) -> list[str]:
        """The greedy completion of each row's prompt."""
        prompts = [self.tokens_of(row.prompt, row.place) for row in rows]
        return self.pretrained.texts(self.sample(prompts, greedy=True))

    def rollout_of(self, prompts: Sequence[list[int]], sampled: Completions, score: np.ndarray) -> Rollout:
        """A rollout with one row, a whole episode, for each completion. The rows of a group are adjacent.

        `score` is NaN for a completion that no reward function judged.
        """
        rows = len(prompts)
        width = self.cfg.collect.max_prompt_len
        obs = {
            "prompt": np.array([prompt + [0] * (width - len(prompt)) for prompt in prompts], np.int64),
            "length": np.array([len(prompt) for prompt in prompts], np.int64),
        }
        action = {
            "tokens": sampled.tokens,
            "log_prob": sampled.log_prob,
            "length": sampled.length,
            "judged": ~np.isnan(score),
            "steps": np.ones(rows, np.int64),
        }
        every_row = np.ones(rows, bool)
        return Rollout(
            obs=obs,
            action=action,
            reward=np.nan_to_num(score).astype(np.float32),
            terminated=sampled.stopped,
            next_obs={},
            env_id=np.zeros(rows, np.int64),
            first=every_row,
            done=every_row,
        )

    def steps_in(self, rollout: Rollout) -> int:
        """The env steps that a rollout cost: its completions, and those that dynamic sampling discarded."""
        return int(rollout.action["steps"].sum())

    def minibatches(self, rollout: Rollout) -> Iterator[Sampled]:
        learn = self.cfg.learn
        sampled = self._with_advantages(rollout)
        batch_count = max(1, len(rollout) // learn.batch_size) if learn.batch_size else 1
        groups = np.arange(len(rollout)).reshape(-1, self.cfg.collect.group_size)
        for _ in range(learn.epoch_per_collect):
            order = self.rng.permutation(groups).ravel()  # a group stays together, so that its prompt is read once
            for rows in np.array_split(order, batch_count):
                yield sampled.select(np.sort(rows))

    def _with_advantages(self, rollout: Rollout) -> Sampled:
        """The rollout without its padding, with the columns `log_prob`, `advantage` and, if needed, `reference`."""
        learn = self.cfg.learn
        obs, action = rollout.obs, rollout.action
        is_token = np.arange(self.cfg.collect.max_completion_len) < action["length"][:, None]
        sampled = Sampled(
            prompts=[row[:length].tolist() for row, length in zip(obs["prompt"], obs["length"])],
            completions=[row[:length].tolist() for row, length in zip(action["tokens"], action["length"])],
            columns={"log_prob": action["log_prob"][is_token]},
        )
        if self.cfg.needs_reference:
            sampled.columns["reference"] = self._log_probs(sampled, as_reference=True)

        score = np.where(action["judged"], _clipped(rollout.reward, learn.reward_clip), np.float32("nan"))
        advantage = self.advantages(score, sampled)
        if learn.adv_norm:
            judged = action["judged"].repeat(sampled.lengths)
            advantage[judged] = standardised(advantage[judged])
        sampled.columns["advantage"] = _clipped(advantage, learn.advantage_clip)

        if self.data_lags:
            # Older weights sampled these tokens. Importance weights correct for that, and clipping then starts from
            # the current weights.
            current = self._log_probs(sampled, as_reference=False)
            sampled.columns["advantage"] *= lag_weights(current, sampled.columns["log_prob"])
            sampled.columns["log_prob"] = current
        return sampled

    def _log_probs(self, sampled: Sampled, as_reference: bool) -> np.ndarray:
        return torch.cat([log_prob for log_prob, _ in self.score_micro_batches(sampled, as_reference)]).cpu().numpy()

    @torch.no_grad()
    def score_micro_batches(self, sampled: Sampled, as_reference: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
        """For each micro-batch, the log-probabilities and hidden states of `Decoder.score`, without gradients."""
        for part in sampled.micro_batches(self.cfg.learn.micro_batch_size):
            yield self.pretrained.score(part.prompts, part.completions, self.cfg.collect.temperature, as_reference)

    def update(self, batch: Sampled) -> Metrics:
        """One optimiser step, with the gradient summed over micro-batches."""
        learn = self.cfg.learn
        lengths = batch.lengths
        batch.columns["weight"] = token_weights(lengths, learn.loss_aggregation, self.cfg.collect.max_completion_len)
        rows = np.arange(len(lengths))
        if not (learn.kl_weight or self.cfg.has_critic):  # then a completion of zero advantage has no gradient
            rows = np.unique(rows.repeat(lengths)[batch.columns["advantage"] != 0])
        # Several learners average their gradients. If they have split the rows, this factor makes that a sum.
        scale = self.shard.size if len(rows) >= self.shard.size else 1

        term_sums = {"policy_loss": torch.zeros((), device=self.device)}
        ratios = []
        for part in batch.select(self.shard.part(rows)).micro_batches(learn.micro_batch_size):
            loss, terms, ratio = self._loss(part, int(lengths.sum()))
            self.optimiser.accumulate(loss * scale)
            for name, term in terms.items():
                term_sums[name] = term_sums.get(name, 0) + scale * term.detach()
            ratios.append(ratio.detach().cpu())
        return self.optimiser.apply_accumulated(**term_sums) | self._ratio_metrics(ratios)

    def _loss(self, part: Sampled, batch_tokens: int) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """A micro-batch's share of the loss, that loss's unweighted terms by name, and each token's ratio π/π_old."""
        learn = self.cfg.learn
        columns = self.tensors({name: column.astype(np.float32) for name, column in part.columns.items()})
        log_prob, hidden = self.pretrained.score(part.prompts, part.completions, self.cfg.collect.temperature)
        ratio = (log_prob - columns["log_prob"]).exp()
        token_losses = clipped_surrogate(
            ratio, columns["advantage"], learn.clip_ratio, learn.clip_ratio_high, learn.dual_clip
        )
        loss = token_losses @ columns["weight"]
        terms = {"policy_loss": loss}
        if learn.kl_weight:
            terms["kl"] = kl_estimate(log_prob, columns["reference"]) @ columns["weight"]
            loss = loss + learn.kl_weight * terms["kl"]
        if self.cfg.has_critic:
            value_loss, value_weight = self.value_loss(hidden, columns)
            terms["value_loss"] = value_loss / batch_tokens
            loss = loss + value_weight * terms["value_loss"]
        return loss, terms, ratio

    def _ratio_metrics(self, ratios: list[Tensor]) -> Metrics:
        """The largest distance of a token's probability ratio from 1, and which ratios are outside the clip range."""
        if not ratios:
            return {}
        learn = self.cfg.learn
        change = torch.cat(ratios) - 1
        is_clipped = (change < -learn.clip_ratio) | (change > (learn.clip_ratio_high or learn.clip_ratio))
        return {"ratio_error": change.abs().max(), "clipped_share": is_clipped.float()}


def _clipped(values: np.ndarray, limit: float | None) -> np.ndarray:
    return values if limit is None else values.clip(-limit, limit)

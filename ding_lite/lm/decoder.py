"""Sampling from a causal model and scoring its samples, both from one reading of each prompt.

Prompts are padded on the left and completions on the right. What is real is known from lengths alone, never from a
token's id, so a pad token that is also the end of text does no harm.
"""

import copy
import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_lite.lm.pretrained import Pretrained, PretrainedConfig, padded
from ding_lite.utils.errors import ConfigError

_TRIAL = [[1, 2, 3, 4], [2, 1], [1, 2, 3, 4]], [[3, 1], [4, 2, 3], [2]]  # prompts, and their completions


@dataclass
class Completions:
    tokens: np.ndarray  # (rows, limit), with the stop token if there was one
    log_prob: np.ndarray  # of each token, at the sampling temperature
    length: np.ndarray
    stopped: np.ndarray  # by itself, not at the limit

    def ids(self) -> list[list[int]]:
        return [row[:length].tolist() for row, length in zip(self.tokens, self.length)]


class Decoder(Pretrained):
    def __init__(
        self, cfg: PretrainedConfig, device: torch.device, stop_tokens: Sequence[str], reference: bool
    ) -> None:
        super().__init__(cfg, "AutoModelForCausalLM", device)
        plain = self.model.get_base_model() if self.has_lora else self.model
        self._cache_name = "cache" if "cache" in inspect.signature(plain.forward).parameters else "past_key_values"
        self.passes = 0  # through the model, so far
        self._device, self._stops = device, self._stop_ids(stop_tokens)
        self.model.generation_config.eos_token_id = sorted(set(self._stops)) or None  # so that a saved copy stops alike
        self._frozen = copy.deepcopy(self.model).requires_grad_(False) if reference and not self.has_lora else None
        self.vocabulary = len(self.model.get_input_embeddings().weight)
        self._scores_from_cache = self._cache_carries_gradients()
        self.width = self._check(as_reference=False)
        if reference:
            self._check(as_reference=True)

    def _new_layers(self) -> list[str]:
        if self.untrained:
            raise ConfigError(f"{self.name} is not a whole causal language model: it has no {self.untrained[0]}.")
        return []

    @torch.inference_mode()
    def sample(
        self, prompts: Sequence[list[int]], copies: int, limit: int, temperature: float, rng: np.random.Generator | None
    ) -> Completions:
        """`copies` completions of each prompt, one after another. Without `rng` they are greedy."""
        count = len(prompts) * copies
        result = Completions(
            np.zeros((count, limit), np.int64),
            np.zeros((count, limit), np.float32),
            np.zeros(count, np.int64),
            np.zeros(count, bool),
        )
        live = np.arange(count)
        cache, mask, token = self._read(self.model, prompts, live // copies)
        for step in range(limit):
            output, _ = self._run(self.model, token, mask, cache)
            log_probs, cache = (output.logits[0].float() / temperature).log_softmax(1), output[self._cache_name]
            if rng is None:
                token = log_probs.argmax(1, keepdim=True)
            else:
                below = log_probs.exp().cumsum(1)
                draws = torch.from_numpy(rng.random((len(live), 1), np.float32)).to(self._device)
                token = torch.searchsorted(below, draws * below[:, -1:], right=True).clamp_(max=below.shape[1] - 1)
            result.tokens[live, step], result.length[live] = token[:, 0].cpu().numpy(), step + 1
            result.log_prob[live, step] = log_probs.gather(1, token)[:, 0].cpu().numpy()
            result.stopped[live] = stopped = np.isin(result.tokens[live, step], self._stops)
            if stopped.all():
                break
            if stopped.any():
                kept = torch.from_numpy(np.flatnonzero(~stopped)).to(self._device)
                cache.reorder_cache(kept)
                live, mask, token = live[~stopped], mask[kept], token[kept]
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        return result

    def score(
        self,
        prompts: Sequence[list[int]],
        completions: Sequence[list[int]],
        temperature: float,
        as_reference: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The log-probability of every completion token, row after row, and the hidden state that predicted it."""
        model = self._frozen if as_reference and self._frozen is not None else self.model
        run = self._run_from_cache if self._scores_from_cache else self._run_whole_texts
        with self.model.disable_adapter() if as_reference and self.has_lora else nullcontext():
            output, hidden = run(model, prompts, completions)
        tokens = torch.tensor([token for row in completions for token in row], device=self._device)
        logits = output.logits[0].float() / temperature
        return -torch.nn.functional.cross_entropy(logits, tokens, reduction="none"), hidden.float()

    def texts(self, completions: Completions) -> list[str]:
        ids = [row[:-1] if stopped else row for row, stopped in zip(completions.ids(), completions.stopped)]
        return [self.tokenizer.decode(row, skip_special_tokens=True) for row in ids]

    def _run_from_cache(
        self, model: Any, prompts: Sequence[list[int]], completions: Sequence[list[int]]
    ) -> tuple[Any, Tensor]:
        places: dict[tuple[int, ...], int] = {}
        owner = np.array([places.setdefault(tuple(prompt), len(places)) for prompt in prompts])
        cache, mask, last = self._read(model, list(places), owner)
        tokens, real = self._padded(completions, False), self._padded([[1] * len(row) for row in completions], False)
        inputs, mask = torch.cat([last, tokens[:, :-1]], 1), torch.cat([mask[:, :-1], real], 1)
        return self._run(model, inputs, mask, cache, real.bool())

    def _run_whole_texts(
        self, model: Any, prompts: Sequence[list[int]], completions: Sequence[list[int]]
    ) -> tuple[Any, Tensor]:
        """Slower, since a prompt is read again for each of its completions."""
        texts = [prompt + completion[:-1] for prompt, completion in zip(prompts, completions)]
        wanted = [[0] * (len(prompt) - 1) + [1] * len(completion) for prompt, completion in zip(prompts, completions)]
        tokens, mask = self._padded(texts, False), self._padded([[1] * len(row) for row in texts], False)
        return self._run(model, tokens, mask, None, self._padded(wanted, False).bool(), use_cache=False)

    def _padded(self, rows: Sequence[Sequence[int]], left: bool) -> Tensor:
        return padded(rows, max(map(len, rows)), left).to(self._device)

    def _read(self, model: Any, prompts: Sequence[Sequence[int]], owner: np.ndarray) -> tuple[Any, Tensor, Tensor]:
        """For each row of `owner`: the cache of its prompt but for the last token, the whole mask, and that token."""
        tokens, mask = self._padded(prompts, True), self._padded([[1] * len(row) for row in prompts], True)
        rows, cache = torch.from_numpy(owner).to(self._device), None
        if tokens.shape[1] > 1:
            none = torch.zeros_like(mask[:, 1:], dtype=torch.bool)
            cache = self._run(model, tokens[:, :-1], mask[:, :-1], None, none)[0][self._cache_name]
            cache.reorder_cache(rows)
        return cache, mask[rows], tokens[rows, -1:]

    def _run(
        self, model: Any, tokens: Tensor, mask: Tensor, cache: Any, wanted: Tensor | None = None, use_cache: bool = True
    ) -> tuple[Any, Tensor]:
        """Logits, (1, wanted, vocabulary), are computed only where they are wanted."""
        self.passes += 1
        positions = (mask.cumsum(1) - 1).clamp_(min=0)[:, -tokens.shape[1] :]
        with _narrowed(model.get_output_embeddings(), wanted) as hidden:
            output = model(
                input_ids=tokens,
                attention_mask=mask,
                position_ids=positions,
                use_cache=use_cache,
                **{self._cache_name: cache},
            )
        return output, hidden[0]

    def _stop_ids(self, stop_tokens: Sequence[str]) -> list[int]:
        vocabulary = self.tokenizer.get_vocab()
        known = (
            self.tokenizer.eos_token_id,
            self.model.config.get_text_config().eos_token_id,
            self.model.generation_config.eos_token_id,
        )
        stops = [int(token) for ids in known if ids is not None for token in np.ravel(ids)]
        for text in stop_tokens:
            ids = (
                [vocabulary[text]]
                if text in vocabulary
                else self.tokenizer(text, add_special_tokens=False)["input_ids"]
            )
            if len(ids) != 1:
                raise ConfigError(f"policy.collect.stop_tokens has {text!r}, which is {len(ids)} tokens, not one.")
            stops += ids
        return stops

    def _cache_carries_gradients(self) -> bool:
        """One that is changed in place, as under linear attention, fails or loses the prompt's part of the gradient."""
        norms, weights = [], list(self.trainable().values())
        for self._scores_from_cache in (True, False):
            try:
                with torch.enable_grad():
                    total = self.score(*_TRIAL, 1.0, False)[0].sum()
                    gradients = torch.autograd.grad(total, weights, materialize_grads=True)
            except Exception as error:
                if self._scores_from_cache:
                    norms.append(math.nan)
                    continue
                raise ConfigError(
                    f"{self.name} gives no gradient to learn from: {type(error).__name__}: {error}"
                ) from error
            norms.append(float(torch.stack([gradient.norm() for gradient in gradients]).norm()))
            del gradients
        return math.isclose(*norms, rel_tol=1e-3 if self.model.dtype == torch.float32 else 0.2)

    @torch.no_grad()
    def _check(self, as_reference: bool) -> int:
        """Padding and the cache must give what the model says of each text alone. Returns the hidden width."""
        who = f"The reference copy of {self.name}" if as_reference else self.name
        prompts, completions = _TRIAL
        try:
            scored, hidden = self.score(prompts, completions, 1.0, as_reference)
            gaps = [scored.cpu() - self._one_by_one(prompts, completions)]
            if not as_reference:
                sampled = self.sample(prompts, 1, 3, 1.0, None)
                drawn = sampled.log_prob[np.arange(3) < sampled.length[:, None]]
                gaps.append(torch.from_numpy(drawn) - self._one_by_one(prompts, sampled.ids()))
        except Exception as error:
            raise ConfigError(
                f"{who} gives no log-probabilities to learn from: {type(error).__name__}: {error}"
            ) from error
        gap = torch.cat(gaps).abs().max().item()
        if not gap < (0.01 if self.model.dtype == torch.float32 else 1.0):
            raise ConfigError(
                f"{who} cannot be trained here: padding and caching change its log-probabilities by {gap:.3g}."
            )
        return int(hidden.shape[1])

    def _one_by_one(self, prompts: Sequence[list[int]], completions: Sequence[list[int]]) -> Tensor:
        each = []
        for prompt, completion in zip(prompts, completions):
            logits = self.model(input_ids=torch.tensor([prompt + completion], device=self._device)).logits
            each.append(logits[0, len(prompt) - 1 : -1].float().log_softmax(1)[range(len(completion)), completion])
        return torch.cat(each).cpu()


@contextmanager
def _narrowed(head: torch.nn.Module, wanted: Tensor | None) -> Iterator[list[Tensor]]:
    """Select the head's input from inside the model, so that whatever it does to the logits afterwards still holds."""
    seen: list[Tensor] = []

    def select(_: Any, arguments: tuple[Tensor, ...]) -> Tensor:
        seen.append(arguments[0][:, -1] if wanted is None else arguments[0][wanted])
        return seen[-1][None]

    with head.register_forward_pre_hook(select):
        yield seen

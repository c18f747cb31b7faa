"""Sampling completions from a causal language model, and computing their log-probabilities.

Each prompt is read once, and its completions share its key-value cache. Prompts are padded on the left and completions
on the right. Padding is told from text by lengths, never by token id, so the pad token may also be the end token.
"""

import copy
import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ding_lite.lm.pretrained import HuggingFaceModel, Pretrained, PretrainedConfig, padded_with_mask
from ding_lite.utils.errors import ConfigError

# A tiny batch of token ids for checking a model. Its lengths differ and a prompt repeats, as in a real batch.
_TRIAL_PROMPTS = [[1, 2, 3, 4], [2, 1], [1, 2, 3, 4]]
_TRIAL_COMPLETIONS = [[3, 1], [4, 2, 3], [2]]
_TRIAL_SAMPLE_LEN = 3


@dataclass
class Completions:
    """Sampled completions, one in each row, padded with zeros to the length limit."""

    tokens: np.ndarray  # (rows, limit), including the stop token if there was one
    log_prob: np.ndarray  # (rows, limit), at the sampling temperature
    length: np.ndarray  # (rows,), in tokens
    stopped: np.ndarray  # (rows,), True if a stop token ended the completion, and False if the limit did

    def ids(self) -> list[list[int]]:
        """Each completion's token ids, without padding."""
        return [row[:length].tolist() for row, length in zip(self.tokens, self.length)]


class _Cache(Protocol):
    """A transformers key-value cache, with one row for each text."""

    def reorder_cache(self, rows: Tensor, /) -> None:
        """Keep only these rows, in this order. A row may repeat."""


class _ModelOutput(NamedTuple):
    """The result of one forward pass, at the positions that were asked for."""

    logits: Tensor  # (positions, vocabulary)
    hidden: Tensor  # (positions, hidden size): the input of the output layer
    cache: _Cache  # None after a pass without `use_cache`


class Decoder(Pretrained):
    """A causal language model, checked at loading to give the same log-probabilities in a batch as alone.

    With `reference`, the pretrained weights stay available for KL terms: as a frozen copy, or by turning LoRA off.
    """

    auto_class = "AutoModelForCausalLM"
    lora_task = "CAUSAL_LM"

    def __init__(
        self, cfg: PretrainedConfig, device: torch.device, stop_tokens: Sequence[str], reference: bool
    ) -> None:
        super().__init__(cfg, device)
        forward_parameters = inspect.signature(self.base_model.forward).parameters
        self._cache_name = "cache" if "cache" in forward_parameters else "past_key_values"
        self.passes = 0  # forward passes so far
        self._device = device
        self._stop_ids = self._find_stop_ids(stop_tokens)
        # A saved copy of the model then stops at the same tokens.
        self.model.generation_config.eos_token_id = sorted(set(self._stop_ids)) or None
        self._frozen_copy = None
        if reference and not self.has_lora:
            self._frozen_copy = copy.deepcopy(self.model).requires_grad_(False)
        self.vocabulary = len(self.model.get_input_embeddings().weight)
        self._scores_from_cache = self._cache_carries_gradients()
        self.hidden_size = self._check_log_probs(as_reference=False)
        if reference:
            self._check_log_probs(as_reference=True)

    def _new_layers(self) -> list[str]:
        if self.untrained:
            raise ConfigError(f"{self.name} is not a whole causal language model: it has no {self.untrained[0]}.")
        return []

    @torch.inference_mode()
    def sample(
        self, prompts: Sequence[list[int]], copies: int, limit: int, temperature: float, rng: np.random.Generator | None
    ) -> Completions:
        """Sample `copies` completions of each prompt, in adjacent rows, with up to `limit` tokens each.

        Without `rng`, decoding is greedy.
        """
        count = len(prompts) * copies
        result = Completions(
            tokens=np.zeros((count, limit), np.int64),
            log_prob=np.zeros((count, limit), np.float32),
            length=np.zeros(count, np.int64),
            stopped=np.zeros(count, bool),
        )
        unfinished = np.arange(count)
        cache, mask, token = self._read(self.model, prompts, unfinished // copies)
        for step in range(limit):
            logits, _, cache = self._forward(self.model, token, mask, cache)
            log_probs = (logits.float() / temperature).log_softmax(1)
            token = log_probs.argmax(1, keepdim=True) if rng is None else _draw_tokens(log_probs, rng)
            token_ids = token[:, 0].cpu().numpy()
            stopped = np.isin(token_ids, self._stop_ids)
            result.tokens[unfinished, step] = token_ids
            result.log_prob[unfinished, step] = log_probs.gather(1, token)[:, 0].cpu().numpy()
            result.length[unfinished] = step + 1
            result.stopped[unfinished] = stopped
            if stopped.all():
                break
            if stopped.any():
                kept = torch.from_numpy(np.flatnonzero(~stopped)).to(self._device)
                cache.reorder_cache(kept)
                unfinished = unfinished[~stopped]
                mask = mask[kept]
                token = token[kept]
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        return result

    def score(
        self,
        prompts: Sequence[list[int]],
        completions: Sequence[list[int]],
        temperature: float,
        as_reference: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Each completion token's log-probability, (tokens,), and the hidden state that predicted it, (tokens, size).

        The tokens of the first completion come first. With `as_reference`, the pretrained weights are used.
        """
        model = self._frozen_copy if as_reference and self._frozen_copy is not None else self.model
        forward = self._forward_from_cache if self._scores_from_cache else self._forward_whole_texts
        with self.model.disable_adapter() if as_reference and self.has_lora else nullcontext():
            output = forward(model, prompts, completions)
        tokens = torch.tensor([token for row in completions for token in row], device=self._device)
        logits = output.logits.float() / temperature
        return -torch.nn.functional.cross_entropy(logits, tokens, reduction="none"), output.hidden.float()

    def texts(self, completions: Completions) -> list[str]:
        """Each completion as text, without its stop token or other special tokens."""
        ids = [row[:-1] if stopped else row for row, stopped in zip(completions.ids(), completions.stopped)]
        return [self.tokenizer.decode(row, skip_special_tokens=True) for row in ids]

    def _forward_from_cache(
        self, model: HuggingFaceModel, prompts: Sequence[list[int]], completions: Sequence[list[int]]
    ) -> _ModelOutput:
        """Predict every completion token, reading each distinct prompt only once."""
        index_of: dict[tuple[int, ...], int] = {}
        for prompt in prompts:
            index_of.setdefault(tuple(prompt), len(index_of))
        prompt_of_row = np.array([index_of[tuple(prompt)] for prompt in prompts])
        cache, prompt_mask, last_prompt_token = self._read(model, list(index_of), prompt_of_row)
        tokens, completion_mask = padded_with_mask(completions, self._device)
        # A token is predicted from the token before it, so the inputs are the completions shifted right by one.
        inputs = torch.cat([last_prompt_token, tokens[:, :-1]], 1)
        mask = torch.cat([prompt_mask[:, :-1], completion_mask], 1)
        return self._forward(model, inputs, mask, cache, wanted=completion_mask.bool())

    def _forward_whole_texts(
        self, model: HuggingFaceModel, prompts: Sequence[list[int]], completions: Sequence[list[int]]
    ) -> _ModelOutput:
        """Predict every completion token without a cache. This is slower: each completion reads its prompt again."""
        texts = [prompt + completion[:-1] for prompt, completion in zip(prompts, completions)]
        tokens, mask = padded_with_mask(texts, self._device)
        last_prompt_position = torch.tensor([len(prompt) - 1 for prompt in prompts], device=self._device)
        positions = torch.arange(tokens.shape[1], device=self._device)
        wanted = mask.bool() & (positions >= last_prompt_position[:, None])
        return self._forward(model, tokens, mask, None, wanted, use_cache=False)

    def _read(
        self, model: HuggingFaceModel, prompts: Sequence[Sequence[int]], prompt_of_row: np.ndarray
    ) -> tuple[_Cache | None, Tensor, Tensor]:
        """Run the model over each prompt but its last token, and repeat the results as `prompt_of_row` says.

        Returns the cache, the whole prompts' attention mask, (rows, longest prompt), and their last tokens, (rows, 1).
        The cache is None if every prompt is a single token.
        """
        tokens, mask = padded_with_mask(prompts, self._device, side="left")
        rows = torch.from_numpy(prompt_of_row).to(self._device)
        cache = None
        if tokens.shape[1] > 1:
            no_positions = torch.zeros_like(mask[:, 1:], dtype=torch.bool)
            cache = self._forward(model, tokens[:, :-1], mask[:, :-1], None, wanted=no_positions).cache
            cache.reorder_cache(rows)
        return cache, mask[rows], tokens[rows, -1:]

    def _forward(
        self,
        model: HuggingFaceModel,
        tokens: Tensor,
        mask: Tensor,
        cache: _Cache | None,
        wanted: Tensor | None = None,
        use_cache: bool = True,
    ) -> _ModelOutput:
        """One pass over `tokens`, (rows, length). `mask` covers the cached tokens too.

        Logits are computed only where `wanted`, (rows, length), is True, or by default at each row's last position.
        """
        self.passes += 1
        positions = (mask.cumsum(1) - 1).clamp_(min=0)[:, -tokens.shape[1] :]
        with _logits_only_at(wanted, model.get_output_embeddings()) as hidden:
            output = model(
                input_ids=tokens,
                attention_mask=mask,
                position_ids=positions,
                use_cache=use_cache,
                **{self._cache_name: cache},
            )
        return _ModelOutput(output.logits[0], hidden[0], output.get(self._cache_name))

    def _find_stop_ids(self, stop_tokens: Sequence[str]) -> list[int]:
        """The ids of the end tokens that the tokenizer and the model's configs name, and of `stop_tokens`."""
        stop_ids: list[int] = []
        for source in (self.tokenizer, self.model.config.get_text_config(), self.model.generation_config):
            if source.eos_token_id is not None:
                stop_ids += np.ravel(source.eos_token_id).tolist()  # one id, or a list
        vocabulary = self.tokenizer.get_vocab()
        for text in stop_tokens:
            if text in vocabulary:
                stop_ids.append(vocabulary[text])
                continue
            ids = self.tokenizer(text, add_special_tokens=False)["input_ids"]
            if len(ids) != 1:
                raise ConfigError(f"policy.collect.stop_tokens has {text!r}, which is {len(ids)} tokens, not one.")
            stop_ids += ids
        return stop_ids

    def _cache_carries_gradients(self) -> bool:
        """Whether scoring from the prompts' cache gives the same gradient as scoring whole texts.

        A cache that is changed in place, as under linear attention, raises an error or loses the prompt's gradient.
        """
        try:
            with_cache = self._trial_gradient_norm(from_cache=True)
        except Exception:
            with_cache = math.nan
        try:
            without_cache = self._trial_gradient_norm(from_cache=False)
        except Exception as error:
            raise ConfigError(
                f"{self.name} gives no gradient to learn from: {type(error).__name__}: {error}"
            ) from error
        return math.isclose(with_cache, without_cache, rel_tol=1e-3 if self.model.dtype == torch.float32 else 0.2)

    @torch.enable_grad()
    def _trial_gradient_norm(self, from_cache: bool) -> float:
        self._scores_from_cache = from_cache
        log_prob, _ = self.score(_TRIAL_PROMPTS, _TRIAL_COMPLETIONS, 1.0, False)
        gradients = torch.autograd.grad(log_prob.sum(), list(self.trainable().values()), materialize_grads=True)
        return float(torch.stack([gradient.norm() for gradient in gradients]).norm())

    @torch.no_grad()
    def _check_log_probs(self, as_reference: bool) -> int:
        """Refuse a model whose log-probabilities change with padding or caching. Returns the hidden state's size."""
        subject = f"The reference copy of {self.name}" if as_reference else self.name
        try:
            scored, hidden = self.score(_TRIAL_PROMPTS, _TRIAL_COMPLETIONS, 1.0, as_reference)
            gaps = [scored.cpu() - self._unbatched_log_probs(_TRIAL_PROMPTS, _TRIAL_COMPLETIONS)]
            if not as_reference:
                sampled = self.sample(_TRIAL_PROMPTS, copies=1, limit=_TRIAL_SAMPLE_LEN, temperature=1.0, rng=None)
                is_token = np.arange(_TRIAL_SAMPLE_LEN) < sampled.length[:, None]
                while_sampling = torch.from_numpy(sampled.log_prob[is_token])
                gaps.append(while_sampling - self._unbatched_log_probs(_TRIAL_PROMPTS, sampled.ids()))
        except Exception as error:
            raise ConfigError(
                f"{subject} gives no log-probabilities to learn from: {type(error).__name__}: {error}"
            ) from error
        gap = torch.cat(gaps).abs().max().item()
        tolerance = 0.01 if self.model.dtype == torch.float32 else 1.0
        if math.isnan(gap) or gap >= tolerance:
            raise ConfigError(
                f"{subject} cannot be trained here: padding and caching change its log-probabilities by {gap:.3g}."
            )
        return int(hidden.shape[1])

    def _unbatched_log_probs(self, prompts: Sequence[list[int]], completions: Sequence[list[int]]) -> Tensor:
        """Each completion token's log-probability, computed one text at a time with no padding and no cache.

        `score` should give the same values.
        """
        results = []
        for prompt, completion in zip(prompts, completions):
            logits = self.model(input_ids=torch.tensor([prompt + completion], device=self._device)).logits
            log_probs = logits[0, len(prompt) - 1 : -1].float().log_softmax(1)
            results.append(log_probs[range(len(completion)), completion])
        return torch.cat(results).cpu()


def _draw_tokens(log_probs: Tensor, rng: np.random.Generator) -> Tensor:
    """Draw one token, (rows, 1), from each row of `log_probs`, (rows, vocabulary), by inverse transform sampling."""
    cumulative = log_probs.exp().cumsum(1)
    uniform = torch.from_numpy(rng.random((len(log_probs), 1), np.float32)).to(log_probs.device)
    tokens = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
    return tokens.clamp_(max=cumulative.shape[1] - 1)


@contextmanager
def _logits_only_at(wanted: Tensor | None, output_layer: torch.nn.Module) -> Iterator[list[Tensor]]:
    """Feed `output_layer` only the hidden states at the wanted positions, and yield a list that collects them.

    The selection is a hook inside the model, so that any scaling or capping of the logits by the model still applies.
    """
    selected: list[Tensor] = []

    def select(layer: torch.nn.Module, arguments: tuple[Tensor, ...]) -> Tensor:
        hidden = arguments[0][:, -1] if wanted is None else arguments[0][wanted]
        selected.append(hidden)
        return hidden[None]

    with output_layer.register_forward_pre_hook(select):
        yield selected

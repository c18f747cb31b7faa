"""A model that gives a text one number."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ding_lite.config.schema import Natural
from ding_lite.engine.devices import chosen_device
from ding_lite.lm.pretrained import Pretrained, PretrainedConfig, mention_newer_run, padded
from ding_lite.lm.rows import PLAIN, Text, followed_by, form_of
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import seed_shared_generators

_ROWS_AT_ONCE = 16
_HEADS = ("score", "classifier", "pre_classifier")  # which PEFT trains in full
_TRIAL_TEXTS = ("a", "b a c b a")


class ScorerConfig(PretrainedConfig):
    frozen_pooler_seed: Natural | None = None
    """Under LoRA, a pooler that the model's files lack is drawn from this seed and not trained, as in runs of formats
    1 and 2."""


class Scorer(Pretrained):
    """A model with no head, or with a head of several labels, gets a new one to train."""

    def __init__(self, cfg: ScorerConfig, device: torch.device) -> None:
        self._trains_the_pooler = cfg.frozen_pooler_seed is None
        if cfg.frozen_pooler_seed is not None:
            seed_shared_generators(cfg.frozen_pooler_seed)
        super().__init__(cfg, "AutoModelForSequenceClassification", device, num_labels=1, ignore_mismatched_sizes=True)
        config, tokenizer = self.model.config.get_text_config(), self.tokenizer
        known = (getattr(config, "pad_token_id", None), tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
        config.pad_token_id = next(token for token in known if token is not None)  # the head reads the last other one
        self._device, self._pad = device, config.pad_token_id
        self._special = {*tokenizer.all_special_ids, *tokenizer("")["input_ids"]} - {tokenizer.unk_token_id}
        self._special.add(tokenizer.bos_token_id)  # which is also GPT-2's unknown token
        self.longest = min(self.longest - self._unused_positions(), int(tokenizer.model_max_length))
        for name, layer in self.model.named_modules():
            is_trained_in_full = name.rpartition(".")[2] in (*_HEADS, *self.new_layers)
            if is_trained_in_full and cfg.dtype != "float32":
                layer.float().register_forward_pre_hook(lambda _, arguments: arguments[0].float())
        self._check_padding(tolerance=1e-3 if cfg.dtype == "float32" else 0.2)

    @property
    def trained_on(self) -> list[str]:
        """The `form_of` its pairs, kept in the model's config. It is empty for a model from elsewhere."""
        return getattr(self.model.config, "ding_lite_trained_on", [])

    def add_forms(self, forms: Iterable[str]) -> None:
        """To those that it is `trained_on`."""
        self.model.config.ding_lite_trained_on = sorted({*self.trained_on, *forms})

    def check_forms(self, texts: Iterable[Text], who: str, remedy: str) -> None:
        """A chat goes through the template and plain text does not, so one teaches it nothing about the other."""
        others = set(map(form_of, texts)).difference(self.trained_on)
        if self.trained_on and others:
            raise ConfigError(
                f"{who} is trained on {self.trained_on[0]}, so its scores for {others.pop()} would mean nothing. "
                f"{remedy}"
            )

    def scores(self, rows: Sequence[Sequence[int]]) -> Tensor:
        rows = [self._shortened(row) for row in rows]
        tokens = padded(rows, max(map(len, rows)), False, self._pad).to(self._device)
        mask = padded([[1] * len(row) for row in rows], tokens.shape[1], False).to(self._device)
        return self.model(input_ids=tokens, attention_mask=mask).logits[:, 0].float()

    @torch.no_grad()
    def numbers(self, rows: Sequence[Sequence[int]]) -> list[float]:
        starts = range(0, len(rows), _ROWS_AT_ONCE)
        return [score for start in starts for score in self.scores(rows[start : start + _ROWS_AT_ONCE]).tolist()]

    def _shortened(self, row: Sequence[int]) -> Sequence[int]:
        """A text that is too long keeps its end, and the special tokens that open it, such as [CLS]."""
        if len(row) <= self.longest:
            return row
        opening = list(takewhile(self._special.__contains__, row[: self.longest // 2]))
        return [*opening, *row[len(opening) - self.longest :]]

    def _unused_positions(self) -> int:
        """RoBERTa and its relatives count positions from after the pad token's id."""
        for name, layer in self.model.named_modules():
            if name.endswith("position_embeddings") and getattr(layer, "padding_idx", None) is not None:
                return int(layer.padding_idx) + 1
        return 0

    def _new_layers(self) -> list[str]:
        """The head, and the pooler before it, which a model that was trained on masked words may lack."""
        layers = set()
        for weight in self.untrained:
            layer, _, inner = weight.partition(".")
            if layer == self.model.base_model_prefix:
                if not inner.startswith("pooler."):
                    raise ConfigError(f"{self.name} is not a whole model: it has no {weight} that fits its config.")
                layer = "pooler"
            layers.add(layer)
        return sorted(layers if self._trains_the_pooler else layers - {"pooler"})

    def _check_padding(self, tolerance: float) -> None:
        """A text's score must not depend on the others in its batch."""
        try:
            rows = [self.tokens_of(text, "A trial text") for text in _TRIAL_TEXTS]
            together, alone = self.numbers(rows)[0], self.numbers(rows[:1])[0]
        except Exception as error:
            raise ConfigError(f"{self.name} gives no score for a text: {type(error).__name__}: {error}") from error
        if not abs(together - alone) <= tolerance * max(1, abs(alone)):
            raise ConfigError(
                f"{self.name} cannot be a reward model here: padding changes its score from {alone:.3g} to "
                f"{together:.3g}. Use another model."
            )


class RewardModelScore:
    """The reward `reward_model`: the score of the prompt and completion, from a run's folder or a model's."""

    __name__ = "reward_model"

    def __init__(self) -> None:
        self._scorer: Any = None

    def __call__(self, prompts: Sequence[Text], completions: Sequence[Text], path: Any, cuda: bool = False) -> Any:
        if self._scorer is None:
            self._scorer = _trained_scorer(path, chosen_device(None, cuda, "The reward model's "))
        scorer, texts = self._scorer, list(map(followed_by, prompts, completions))
        remedy = "Write the prompts in the form of its pairs, or train it on pairs in the form of the prompts."
        scorer.check_forms(texts, f"The reward model at {path}", remedy)
        if not scorer.trained_on and scorer.tokenizer.chat_template and PLAIN in map(form_of, texts):
            notify(
                f"The reward model at {path} has a chat template, but is given plain text. If it was trained on chats, "
                "write the prompts as messages."
            )
        return scorer.numbers([scorer.tokens_of(text, "A completion", False) for text in texts])


def _trained_scorer(path: Any, device: torch.device) -> Scorer:
    folder = Path(path).expanduser()
    is_run = (folder / "ckpt").is_dir()
    model_folder = folder / "model" if is_run else folder
    mention_newer_run(model_folder)
    if is_run and not ((folder / "result.json").exists() and model_folder.is_dir()):
        raise ConfigError(
            f"The run at {path} has not finished with a reward model. Resume it, or write one of its checkpoints to "
            "a folder with -m export and give that."
        )
    scorer = Scorer(ScorerConfig(name=str(model_folder if is_run else path)), device)
    if scorer.untrained:
        raise ConfigError(
            f"{path} is no reward model: it has no trained head that gives one number. Train one from it with "
            "policy.type='reward_model', or call it from a reward function of your own."
        )
    return scorer

"""A model that gives a text one number."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ding_lite.engine.devices import chosen_device
from ding_lite.lm.pretrained import Pretrained, PretrainedConfig, padded
from ding_lite.lm.rows import Text, followed_by, forms_of
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify

_ROWS_AT_ONCE = 16


class Scorer(Pretrained):
    def __init__(self, cfg: PretrainedConfig, device: torch.device) -> None:
        super().__init__(cfg, "AutoModelForSequenceClassification", device, num_labels=1)
        config, tokenizer = self.model.config.get_text_config(), self.tokenizer
        known = (getattr(config, "pad_token_id", None), tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
        config.pad_token_id = next(token for token in known if token is not None)  # the head reads the last other one
        self._device, self._pad = device, config.pad_token_id
        head = next((part for name, part in self.model.named_modules() if name.rpartition(".")[2] == "score"), None)
        if head is not None and cfg.dtype != "float32":  # it is trained, and so in float32
            head.float().register_forward_pre_hook(lambda _, arguments: arguments[0].float())

    @property
    def trained_on(self) -> list[str]:
        """The `forms_of` its pairs, kept in the model's config. It is empty for a model from elsewhere."""
        return getattr(self.model.config, "ding_lite_trained_on", [])

    @trained_on.setter
    def trained_on(self, forms: list[str]) -> None:
        self.model.config.ding_lite_trained_on = forms

    def scores(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """Texts longer than the model can read lose their beginning."""
        rows = [row[-self.longest :] for row in rows]
        tokens = padded(rows, max(map(len, rows)), False, self._pad).to(self._device)
        mask = padded([[1] * len(row) for row in rows], tokens.shape[1], False).to(self._device)
        return self.model(input_ids=tokens, attention_mask=mask).logits[:, 0].float()

    @torch.no_grad()
    def numbers(self, rows: Sequence[Sequence[int]]) -> list[float]:
        starts = range(0, len(rows), _ROWS_AT_ONCE)
        return [score for start in starts for score in self.scores(rows[start : start + _ROWS_AT_ONCE]).tolist()]


class RewardModelScore:
    """The reward `reward_model`: the score of the prompt and completion, from a run's folder or a model's."""

    __name__ = "reward_model"

    def __init__(self) -> None:
        self._scorer: Any = None

    def __call__(self, prompts: Sequence[Text], completions: Sequence[Text], path: Any, cuda: bool = False) -> Any:
        if self._scorer is None:
            source = Path(path, "model") if Path(path, "ckpt").is_dir() else path
            self._scorer = Scorer(PretrainedConfig(name=str(source)), chosen_device(None, cuda, "The reward model's "))
            if self._scorer.untrained:
                raise ConfigError(f"{path} is no reward model: it has no {self._scorer.untrained[0]}. Train one first.")
        texts, taught = list(map(followed_by, prompts, completions)), self._scorer.trained_on
        if taught and (given := forms_of(texts) - set(taught)):
            notify(
                f"The reward model at {path} was trained on {taught[0]}, but is given {given.pop()}, so its scores may "
                "mean little. Write its pairs in the same form as the prompts."
            )
        return self._scorer.numbers([self._scorer.tokens_of(text, "A completion", False) for text in texts])

"""Reward models: a pretrained model that gives each text one score, and the reward function that calls it."""

import os
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

import torch
from torch import Tensor

from ding_lite.config.schema import Natural
from ding_lite.engine.devices import chosen_device
from ding_lite.lm.pretrained import Pretrained, PretrainedConfig, mention_newer_run, padded_with_mask
from ding_lite.lm.rows import PLAIN, Text, followed_by, form_of
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import seed_shared_generators

_ROWS_AT_ONCE = 16
_HEADS = ("score", "classifier", "pre_classifier")  # the layers that PEFT trains in full, without adapters
_TRIAL_TEXTS = ("a", "b a c b a")


class ScorerConfig(PretrainedConfig):
    frozen_pooler_seed: Natural | None = None
    """Under LoRA, a pooler that the model's files lack is drawn from this seed and not trained, as in runs of formats
    1 and 2."""


class Scorer(Pretrained):
    """A sequence classifier with one output. A model with no such head gets a new head, which must be trained."""

    auto_class = "AutoModelForSequenceClassification"
    lora_task = "SEQ_CLS"

    def __init__(self, cfg: ScorerConfig, device: torch.device) -> None:
        self._trains_the_pooler = cfg.frozen_pooler_seed is None
        if cfg.frozen_pooler_seed is not None:
            seed_shared_generators(cfg.frozen_pooler_seed)
        super().__init__(cfg, device, num_labels=1, ignore_mismatched_sizes=True)
        self._device = device
        self._pad_id = self._choose_pad_id()
        # A causal model's head reads the last token that is not this one.
        self.model.config.get_text_config().pad_token_id = self._pad_id

        tokenizer = self.tokenizer
        self._special_ids = {*tokenizer.all_special_ids, *tokenizer("")["input_ids"]} - {tokenizer.unk_token_id}
        self._special_ids.add(tokenizer.bos_token_id)  # added last, because in GPT-2 it is also the unknown token
        self.context_len = min(self.context_len - self._unused_positions(), int(tokenizer.model_max_length))
        if cfg.dtype != "float32":
            self._run_heads_in_float32()
        self._check_padding(tolerance=1e-3 if cfg.dtype == "float32" else 0.2)

    @property
    def trained_on(self) -> list[str]:
        """The forms of text (see `form_of`) that the model was trained on. Empty for a model trained elsewhere."""
        return getattr(self.model.config, "ding_lite_trained_on", [])

    def add_forms(self, forms: Iterable[str]) -> None:
        """Add `forms` to `trained_on`, which is saved in the model's config."""
        self.model.config.ding_lite_trained_on = sorted({*self.trained_on, *forms})

    def check_forms(self, texts: Iterable[Text], subject: str, remedy: str) -> None:
        """Refuse chats if the model was trained only on plain text, and the reverse.

        A chat goes through the chat template and plain text does not, so scores do not carry over between the two.
        """
        unseen_forms = set(map(form_of, texts)).difference(self.trained_on)
        if self.trained_on and unseen_forms:
            raise ConfigError(
                f"{subject} is trained on {self.trained_on[0]}, so its scores for {unseen_forms.pop()} would mean "
                f"nothing. {remedy}"
            )

    def scores(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """The score of each row of token ids, of shape (rows,), from one pass that keeps gradients."""
        tokens, mask = padded_with_mask([self._shortened(row) for row in rows], self._device, pad_id=self._pad_id)
        return self.model(input_ids=tokens, attention_mask=mask).logits[:, 0].float()

    @torch.no_grad()
    def numbers(self, rows: Sequence[Sequence[int]]) -> list[float]:
        """The score of each row of token ids, computed in small batches without gradients."""
        scores: list[float] = []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            scores += self.scores(rows[start : start + _ROWS_AT_ONCE]).tolist()
        return scores

    def _shortened(self, row: Sequence[int]) -> Sequence[int]:
        """Cut a text to the context length, keeping its end and the special tokens that open it, such as [CLS]."""
        if len(row) <= self.context_len:
            return row
        opening = list(takewhile(lambda token: token in self._special_ids, row[: self.context_len // 2]))
        room = self.context_len - len(opening)
        return [*opening, *row[-room:]]

    def _choose_pad_id(self) -> int:
        in_config = getattr(self.model.config.get_text_config(), "pad_token_id", None)
        for token_id in (in_config, self.tokenizer.pad_token_id, self.tokenizer.eos_token_id):
            if token_id is not None:
                return token_id
        return 0

    def _run_heads_in_float32(self) -> None:
        """Give float32 weights and inputs to the layers that are trained in full, since bfloat16 loses small steps."""
        for name, layer in self.model.named_modules():
            if name.rpartition(".")[2] in (*_HEADS, *self.new_layers):
                layer.float().register_forward_pre_hook(lambda _, arguments: arguments[0].float())

    def _unused_positions(self) -> int:
        """How many position embeddings no token can use. RoBERTa's positions start after the pad token's id."""
        for name, layer in self.model.named_modules():
            if name.endswith("position_embeddings") and getattr(layer, "padding_idx", None) is not None:
                return int(layer.padding_idx) + 1
        return 0

    def _new_layers(self) -> list[str]:
        """The names of the layers that start untrained. Raises `ConfigError` if the model's body has such a layer.

        Only the head may be new, and the pooler before it, which a masked language model may lack.
        """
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
        """Refuse a model whose score for a text changes when the text is padded in a batch."""
        try:
            rows = [self.tokens_of(text, "A trial text") for text in _TRIAL_TEXTS]
            together = self.numbers(rows)[0]
            alone = self.numbers(rows[:1])[0]
        except Exception as error:
            raise ConfigError(f"{self.name} gives no score for a text: {type(error).__name__}: {error}") from error
        if not abs(together - alone) <= tolerance * max(1, abs(alone)):
            raise ConfigError(
                f"{self.name} cannot be a reward model here: padding changes its score from {alone:.3g} to "
                f"{together:.3g}. Use another model."
            )


class RewardModelScore:
    """The built-in reward `reward_model`: a trained model's score for each prompt followed by its completion.

    `path` is a reward-model run's folder, a model's folder or a Hub name. The model is loaded at the first call.
    """

    __name__ = "reward_model"

    def __init__(self) -> None:
        self._scorer: Scorer | None = None

    def __call__(
        self, prompts: Sequence[Text], completions: Sequence[Text], path: str | os.PathLike[str], cuda: bool = False
    ) -> list[float]:
        if self._scorer is None:
            self._scorer = _trained_scorer(path, chosen_device(None, cuda, "The reward model's "))
        scorer = self._scorer
        texts = list(map(followed_by, prompts, completions))
        remedy = "Write the prompts in the form of its pairs, or train it on pairs in the form of the prompts."
        scorer.check_forms(texts, f"The reward model at {path}", remedy)
        if not scorer.trained_on and scorer.tokenizer.chat_template and PLAIN in map(form_of, texts):
            notify(
                f"The reward model at {path} has a chat template, but is given plain text. If it was trained on chats, "
                "write the prompts as messages."
            )
        return scorer.numbers([scorer.tokens_of(text, "A completion", awaits_reply=False) for text in texts])


def _trained_scorer(path: str | os.PathLike[str], device: torch.device) -> Scorer:
    folder = Path(path).expanduser()
    is_run = (folder / "ckpt").is_dir()
    model_folder = folder / "model" if is_run else folder
    mention_newer_run(model_folder)
    if is_run and not ((folder / "result.json").exists() and model_folder.is_dir()):
        raise ConfigError(
            f"The run at {path} has not finished with a reward model. It must be a run of reward_model. If it is, "
            "resume it, or write one of its checkpoints to a folder with -m export and give that."
        )
    scorer = Scorer(ScorerConfig(name=str(model_folder if is_run else path)), device)
    if scorer.untrained:
        raise ConfigError(
            f"{path} is no reward model: it has no trained head that gives one number. Train one from it with "
            "policy.type='reward_model', or call it from a reward function of your own."
        )
    return scorer

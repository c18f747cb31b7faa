"""Hugging Face models: loading one, in full or under LoRA, turning text into its tokens, and saving it."""

import copy
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Literal, Self, TypeAlias

import torch
from pydantic import Field, field_validator, model_validator
from torch.nn.utils.rnn import pad_sequence

from ding_lite.config.schema import Positive, Schema, Width
from ding_lite.experiment.run_folder import mention_newer_sibling
from ding_lite.lm.rows import Text
from ding_lite.utils.errors import ConfigError, byte_size
from ding_lite.utils.lazy import import_extra

_WITHOUT_CODE = dict(trust_remote_code=False, weights_only=True, attn_implementation=None, experts_implementation=None)
"""Loading options that run no code from a model's folder: no custom classes, pickles or downloaded kernels."""

HuggingFaceModel: TypeAlias = Any
"""A transformers model, or PEFT's wrapper around one, which forwards attributes in a way that types cannot express."""


class LoraConfig(Schema):
    r: Width = 16
    """The adapters' rank."""
    lora_alpha: Positive = 32.0
    """An adapter's output is multiplied by `lora_alpha / r`."""
    target_modules: str | list[str] = "all-linear"
    """The layers that get an adapter, as in PEFT's option of this name."""


class PretrainedConfig(Schema):
    name: str = Field(min_length=1)
    """A model's name on the Hugging Face Hub, or its folder."""
    lora: LoraConfig | None = None
    """`dict()` trains low-rank adapters instead of every weight."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The precision of the frozen weights under LoRA. Trained weights are always float32."""
    chat_template_kwargs: dict[str, Any] = {}
    """Options of the model's chat template, such as `enable_thinking`."""

    @field_validator("name", mode="before")
    @classmethod
    def _make_folder_absolute(cls, value: object) -> object:
        """Make a model folder's path absolute, so that a checkpoint finds its base model from any working directory.

        A Hub name is left as it is.
        """
        if isinstance(value, os.PathLike):
            return str(Path(value).expanduser().resolve())
        if isinstance(value, str) and value and Path(value).expanduser().is_dir():
            return str(Path(value).expanduser().resolve())
        return value

    @model_validator(mode="after")
    def _bfloat16_needs_lora(self) -> Self:
        if self.dtype != "float32" and not self.lora:
            raise ValueError("bfloat16 would round most steps away, so it needs lora")
        return self


class Pretrained:
    """A Hugging Face model with its tokenizer. Dropout is always off, so that a repeated pass gives the same result."""

    auto_class: ClassVar[str]
    """The name of the transformers class that loads this kind of model."""
    lora_task: ClassVar[str]
    """PEFT's `task_type` for this kind of model."""

    def __init__(self, cfg: PretrainedConfig, device: torch.device, **load_options: object) -> None:
        transformers = _import_transformers()
        self.name = cfg.name
        self.has_lora = cfg.lora is not None
        self._template_options = cfg.chat_template_kwargs
        if Path(cfg.name, "adapter_config.json").exists():
            raise ConfigError(f"{cfg.name} holds only an adapter. Merge it into its base model, and give that folder.")
        try:
            with _quiet_transformers():
                self.tokenizer = transformers.AutoTokenizer.from_pretrained(cfg.name, trust_remote_code=False)
                self.model, report = getattr(transformers, self.auto_class).from_pretrained(
                    cfg.name, dtype=getattr(torch, cfg.dtype), output_loading_info=True, **_WITHOUT_CODE, **load_options
                )
        except Exception as error:
            raise ConfigError(f"The model {cfg.name!r} cannot be loaded: {_in_one_line(error)}") from error
        mismatched = [name for name, *_ in report["mismatched_keys"]]
        self.untrained = sorted([*report["missing_keys"], *mismatched])
        """The names of the weights that start at random, because the files lack them or have another shape."""
        self.new_layers = self._new_layers()
        self.fingerprint = self._fingerprint()
        if cfg.lora:
            self._add_adapters(cfg.lora)
        self.model.to(device).eval()
        self.context_len = getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or 10**9
        """The most tokens that the model can read at once."""

    @property
    def base_model(self) -> HuggingFaceModel:
        """The transformers model, without PEFT's wrapper."""
        return self.model.get_base_model() if self.has_lora else self.model

    def _new_layers(self) -> list[str]:
        """The names of the layers with `untrained` weights. Raises ConfigError if such a layer must be pretrained."""
        raise NotImplementedError

    def _fingerprint(self) -> int:
        """A checksum of about 64 values of each pretrained weight, by which a checkpoint recognises its base model."""
        checksum = 0
        for name, weight in self.model.named_parameters():
            if name not in self.untrained:
                stride = max(1, weight.numel() // 64)
                sample = weight.detach().ravel()[::stride].float().numpy()
                checksum = zlib.crc32(sample.tobytes(), checksum)
        return checksum

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        """The weights that are trained, by name. A name has "/" for ".", which a `ParameterDict` does not allow."""
        return {
            name.replace(".", "/"): weight for name, weight in self.model.named_parameters() if weight.requires_grad
        }

    def tokens_of(self, text: Text, place: str, awaits_reply: bool = True) -> list[int]:
        """The token ids of plain text, or of a chat in the model's template. `place` names the text in errors.

        With `awaits_reply`, a chat ends where the assistant is to start a message, or to continue its last one.
        """
        if isinstance(text, str):
            has_bos = self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token)
            return list(self.tokenizer(text, add_special_tokens=not has_bos, verbose=False)["input_ids"])
        if not self.tokenizer.chat_template:
            raise ConfigError(f"{place} is a chat, but {self.name} has no chat template. Give the prompt as text.")
        continues = awaits_reply and text[-1]["role"] == "assistant"
        options = {
            "add_generation_prompt": awaits_reply and not continues,
            "continue_final_message": continues,
            **self._template_options,
        }
        try:
            written = self.tokenizer.apply_chat_template(text, tokenize=False, **options)
        except Exception as error:
            raise ConfigError(f"{place}: the chat template of {self.name} refuses it: {error}") from None
        return list(self.tokenizer(written, add_special_tokens=False, verbose=False)["input_ids"])

    def save(self, folder: Path, last_use: bool = False) -> None:
        """Write the model and tokenizer for `from_pretrained`, with any adapters merged in, replacing `folder`.

        Weights are saved as float32, since bfloat16 would round away much of what was learnt. Saving changes the
        model, so it works on a copy unless this is the model's `last_use`.
        """
        model = self.model if last_use else copy.deepcopy(self.model)
        model = model.cpu().float()
        for weight in model.parameters():
            weight.data = weight.data.clone()  # trained weights are views of the optimiser's one flat buffer
        partial = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir(parents=True)
            if folder.is_dir():
                shutil.copymode(folder, partial)
            self._write(_with_adapters_merged(model) if self.has_lora else model, partial)
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def check_can_save(self, folder: Path) -> None:
        """Refuse, before training, a model that cannot be saved or that would not fit on the disk of `folder`."""
        try:
            with tempfile.TemporaryDirectory() as trial:
                self._write(self.base_model, Path(trial), state_dict={})  # every file but the weights
        except Exception as error:
            raise ConfigError(
                f"{self.name} could be trained, but not saved: {type(error).__name__}: {_in_one_line(error)} "
                "Correct that in a copy of its folder, and give the copy as policy.model.name."
            ) from error
        existing = next(path for path in folder.resolve().parents if os.path.exists(path))
        needed = torch.float32.itemsize * self.model.num_parameters()
        free = shutil.disk_usage(existing).free
        if needed > free:
            raise ConfigError(
                f"The trained model will need {byte_size(needed)} in {folder}, but that disk has {byte_size(free)} "
                "free. Make room, or give an exp_name on another disk."
            )

    def _write(self, model: HuggingFaceModel, folder: Path, **options: object) -> None:
        """Save `model` and the tokenizer, with the model's generation config exactly as it is.

        transformers loads generation configs that it refuses to save, such as a temperature without `do_sample`. So a
        blank config is saved first, and is then overwritten.
        """
        transformers = _import_transformers()
        generation = getattr(model, "generation_config", None)
        model.generation_config = transformers.GenerationConfig()
        try:
            with _quiet_transformers():
                model.save_pretrained(folder, **options)
                self.tokenizer.save_pretrained(folder)
        finally:
            model.generation_config = generation
        if generation is not None:
            generation.to_json_file(folder / transformers.utils.GENERATION_CONFIG_NAME)

    def _add_adapters(self, cfg: LoraConfig) -> None:
        peft = import_extra("peft", "lm", "LoRA")
        conv_1d = _import_transformers().Conv1D  # GPT-2's linear layer, which stores its weight transposed
        is_transposed = any(isinstance(layer, conv_1d) for layer in self.model.modules())
        try:
            lora = peft.LoraConfig(
                task_type=self.lora_task,
                fan_in_fan_out=is_transposed,
                modules_to_save=self.new_layers or None,
                **dict(cfg),
            )
            self.model = peft.get_peft_model(self.model, lora)
        except ValueError as error:
            raise ConfigError(f"policy.model.lora does not fit {self.name}: {error}") from None


def mention_newer_run(model_folder: Path) -> None:
    """Warn if `model_folder` is the `model/` of a run, and a newer run of the same name exists."""
    if model_folder.name == "model" and (model_folder.parent / "ckpt").is_dir():
        mention_newer_sibling(model_folder.parent)


def _with_adapters_merged(model: HuggingFaceModel) -> HuggingFaceModel:
    """Add the LoRA adapters into the weights, and return the model without PEFT's wrapper.

    Tied input and output embeddings are untied first if either has an adapter, which must not change the other.
    """
    inputs = model.get_input_embeddings()
    outputs = model.get_output_embeddings()
    has_adapter = hasattr(inputs, "base_layer") or hasattr(outputs, "base_layer")
    if has_adapter and outputs is not None and outputs.weight is inputs.weight:
        output_layer = getattr(outputs, "base_layer", outputs)
        output_layer.weight = torch.nn.Parameter(outputs.weight.clone())
        model.config.tie_word_embeddings = False
        model.config.get_text_config().tie_word_embeddings = False
    return model.merge_and_unload()


def _in_one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:600]


def padded_with_mask(
    rows: Sequence[Sequence[int]], device: torch.device, side: Literal["left", "right"] = "right", pad_id: int = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows of token ids as one (rows, longest) tensor, and its attention mask: 1 at tokens and 0 at padding."""
    ids = [torch.tensor(row, dtype=torch.int64) for row in rows]
    tokens = pad_sequence(ids, batch_first=True, padding_value=pad_id, padding_side=side)
    mask = pad_sequence([torch.ones_like(row) for row in ids], batch_first=True, padding_side=side)
    return tokens.to(device), mask.to(device)


def _import_transformers() -> ModuleType:
    return import_extra("transformers", "lm", "A language model")


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hide transformers' progress bars and warnings. `Pretrained` checks for missing weights itself."""
    logging = _import_transformers().utils.logging
    level = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()

"""Hugging Face models: loading one, in full or under LoRA, turning text into its tokens, and saving it."""

import copy
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import Field, field_validator, model_validator

from ding_lite.config.schema import Positive, Schema, Width
from ding_lite.experiment.run_folder import mention_newer_sibling
from ding_lite.lm.rows import Text
from ding_lite.utils.errors import ConfigError, byte_size
from ding_lite.utils.lazy import import_extra

_WITHOUT_CODE = dict(trust_remote_code=False, weights_only=True, attn_implementation=None, experts_implementation=None)
"""A model's folder may name classes of its own, hold pickles, or name kernels to download. None of them is run."""


class LoraConfig(Schema):
    r: Width = 16
    """The adapters' rank."""
    lora_alpha: Positive = 32.0
    """Their output is scaled by this over the rank."""
    target_modules: str | list[str] = "all-linear"
    """The layers that get one, as PEFT names them."""


class PretrainedConfig(Schema):
    name: str = Field(min_length=1)
    """A model's name on the Hugging Face Hub, or its folder."""
    lora: LoraConfig | None = None
    """`dict()` trains low-rank adapters instead of every weight."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """Of the frozen weights under LoRA. What is trained is always float32."""
    chat_template_kwargs: dict[str, Any] = {}
    """Options of the model's chat template, such as `enable_thinking`."""

    @field_validator("name", mode="before")
    @classmethod
    def _wherever_it_is_loaded_from(cls, value: Any) -> Any:
        is_folder = isinstance(value, os.PathLike) or (
            isinstance(value, str) and value and Path(value).expanduser().is_dir()
        )
        return str(Path(value).expanduser().resolve()) if is_folder else value

    @model_validator(mode="after")
    def _small_steps_survive(self) -> Self:
        if self.dtype != "float32" and not self.lora:
            raise ValueError("bfloat16 would round most steps away, so it needs lora")
        return self


class Pretrained:
    """`head` is the name of a `transformers` auto class. Dropout is never on, so that a pass can be repeated."""

    def __init__(self, cfg: PretrainedConfig, head: str, device: torch.device, **options: Any) -> None:
        transformers = import_extra("transformers", "lm", "A language model")
        self.name, self.has_lora = cfg.name, cfg.lora is not None
        self._template_options = cfg.chat_template_kwargs
        if Path(cfg.name, "adapter_config.json").exists():
            raise ConfigError(f"{cfg.name} holds only an adapter. Merge it into its base model, and give that folder.")
        try:
            with _quiet(transformers):
                self.tokenizer = transformers.AutoTokenizer.from_pretrained(cfg.name, trust_remote_code=False)
                self.model, report = getattr(transformers, head).from_pretrained(
                    cfg.name, dtype=getattr(torch, cfg.dtype), output_loading_info=True, **_WITHOUT_CODE, **options
                )
        except Exception as error:
            raise ConfigError(f"The model {cfg.name!r} cannot be loaded: {_in_one_line(error)}") from error
        self.untrained = sorted([*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])])
        """The weights that the files lacked, or had in another shape."""
        self.new_layers = self._new_layers()
        self.fingerprint = 0
        for name, weight in self.model.named_parameters():
            if name not in self.untrained:
                sample = weight.detach().ravel()[:: max(1, weight.numel() // 64)].float().numpy()
                self.fingerprint = zlib.crc32(sample.tobytes(), self.fingerprint)
        if cfg.lora:
            self._add_adapters(cfg.lora, "CAUSAL_LM" if "Causal" in head else "SEQ_CLS")
        self.model.to(device).eval()
        self.longest = getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or 10**9

    def _new_layers(self) -> list[str]:
        """The names of the layers that hold the `untrained` weights. It refuses any that may not be new."""
        raise NotImplementedError

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {
            name.replace(".", "/"): weight for name, weight in self.model.named_parameters() if weight.requires_grad
        }

    def tokens_of(self, text: Text, place: str, awaits_reply: bool = True) -> list[int]:
        if isinstance(text, str):
            begun = self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token)
            return list(self.tokenizer(text, add_special_tokens=not begun, verbose=False)["input_ids"])
        if not self.tokenizer.chat_template:
            raise ConfigError(f"{place} is a chat, but {self.name} has no chat template. Give the prompt as text.")
        continues = awaits_reply and text[-1]["role"] == "assistant"
        options = dict(add_generation_prompt=awaits_reply and not continues, continue_final_message=continues)
        try:
            written = self.tokenizer.apply_chat_template(text, tokenize=False, **options | self._template_options)
        except Exception as error:
            raise ConfigError(f"{place}: the chat template of {self.name} refuses it: {error}") from None
        return list(self.tokenizer(written, add_special_tokens=False, verbose=False)["input_ids"])

    def save(self, folder: Path, last_use: bool = False) -> None:
        """With any adapters merged in, so that `from_pretrained` needs nothing else. That takes a copy, unless this
        is the model's `last_use`; and float32, since bfloat16 would round much of what was learnt away."""
        model = (self.model if last_use else copy.deepcopy(self.model)).cpu().float()
        for weight in model.parameters():
            weight.data = weight.data.clone()  # out of the optimiser's one buffer
        partial = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir(parents=True)
            if folder.is_dir():
                shutil.copymode(folder, partial)
            self._write(_merged(model) if self.has_lora else model, partial)
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def check_can_save(self, folder: Path) -> None:
        """Writes all but the weights on trial, and looks for room for those in `folder`, which need not exist yet."""
        try:
            with tempfile.TemporaryDirectory() as trial:
                self._write(self.model.get_base_model() if self.has_lora else self.model, Path(trial), state_dict={})
        except Exception as error:
            raise ConfigError(
                f"{self.name} could be trained, but not saved: {type(error).__name__}: {_in_one_line(error)} "
                "Correct that in a copy of its folder, and give the copy as policy.model.name."
            ) from error
        existing = next(path for path in folder.resolve().parents if os.path.exists(path))
        needed, free = 4 * self.model.num_parameters(), shutil.disk_usage(existing).free
        if needed > free:
            raise ConfigError(
                f"The trained model will need {byte_size(needed)} in {folder}, but that disk has {byte_size(free)} "
                "free. Make room, or give an exp_name on another disk."
            )

    def _write(self, model: Any, folder: Path, **options: Any) -> None:
        """transformers loads generation configs that it will not save, such as a temperature without `do_sample`. So
        it saves a blank one, and the model's own is written over that as it is."""
        transformers = import_extra("transformers", "lm", "A language model")
        generation = getattr(model, "generation_config", None)
        model.generation_config = transformers.GenerationConfig()
        try:
            with _quiet(transformers):
                model.save_pretrained(folder, **options)
                self.tokenizer.save_pretrained(folder)
        finally:
            model.generation_config = generation
        if generation is not None:
            generation.to_json_file(folder / transformers.utils.GENERATION_CONFIG_NAME)

    def _add_adapters(self, cfg: LoraConfig, task: str) -> None:
        peft = import_extra("peft", "lm", "LoRA")
        transposed = any(type(part).__name__ == "Conv1D" for part in self.model.modules())  # as GPT-2's layers are
        try:
            self.model = peft.get_peft_model(
                self.model,
                peft.LoraConfig(
                    task_type=task, fan_in_fan_out=transposed, modules_to_save=self.new_layers or None, **dict(cfg)
                ),
            )
        except ValueError as error:
            raise ConfigError(f"policy.model.lora does not fit {self.name}: {error}") from None


def mention_newer_run(model_folder: Path) -> None:
    """If this is the `model/` of a run that has since been trained again."""
    if model_folder.name == "model" and (model_folder.parent / "ckpt").is_dir():
        mention_newer_sibling(model_folder.parent)


def _merged(model: Any) -> Any:
    """An adapter on one of two tied embeddings must not reach the other, so they are untied first."""
    inputs, outputs = model.get_input_embeddings(), model.get_output_embeddings()
    has_adapter = hasattr(inputs, "base_layer") or hasattr(outputs, "base_layer")
    if has_adapter and outputs is not None and outputs.weight is inputs.weight:
        getattr(outputs, "base_layer", outputs).weight = torch.nn.Parameter(outputs.weight.clone())
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
    return model.merge_and_unload()


def _in_one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:600]


def padded(rows: Sequence[Sequence[int]], width: int, left: bool, pad: int = 0) -> torch.Tensor:
    table = torch.full((len(rows), width), pad)
    for index, row in enumerate(rows):
        table[index, width - len(row) if left else 0 : width if left else len(row)] = torch.tensor(row)
    return table


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """Its progress bars and load reports. What matters in them is checked here."""
    logging = transformers.utils.logging
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()

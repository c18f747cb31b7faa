"""The base class and configs of the language-model policies, and the trained policy that users predict with."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, TypeAdapter
from torch import nn

from ding_lite.config.schema import BatchSize, Positive
from ding_lite.lm.pretrained import Pretrained, PretrainedConfig
from ding_lite.lm.rows import Row, read_rows
from ding_lite.model.custom import CustomModule
from ding_lite.model.inputs import Tensors
from ding_lite.policy.base import BasePolicy, Spec, in_float32
from ding_lite.policy.settings import LearnConfig, PolicyConfig
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import ConfigError


class TextLearnConfig(LearnConfig):
    search_space = dict(learning_rate=(1e-6, 1e-3))
    micro_batch_size: BatchSize = 16
    """Rows in one pass through the model. A batch's gradient is summed over its passes, and does not depend on this."""
    learning_rate: Positive | None = None
    """Adam's step size. By default 1e-4 with LoRA, and 2e-6 without."""
    grad_clip_value: Positive | None = 1.0
    ignore_done: Literal[False] = False


class TextConfig(PolicyConfig):
    obs_norm: Literal[False] = False
    reward_norm: Literal[False] = False
    model: PretrainedConfig = Field({}, validate_default=True)  # type: ignore[assignment]
    learn: TextLearnConfig = TextLearnConfig()


@dataclass(frozen=True)
class TextSpec:
    """A checksum of the pretrained weights that training started from. It takes the place of an env's `EnvSpec`."""

    fingerprint: int

    def to_plain(self) -> dict[str, Any]:
        return asdict(self)

    def fits(self, other: "TextSpec") -> bool:
        return self == other

    def __str__(self) -> str:
        return f"a pretrained model of checksum {self.fingerprint:08x}"


class TrainedTextPolicy(TrainedPolicy):
    _export_suffix = ""

    def predict(self, obs: Any) -> Any:  # type: ignore[override]
        """The greedy completion of a text or a chat, or a reward model's score for it.

        A chat is a list of messages. A list of texts or chats gives a list of results.
        """
        single = isinstance(obs, str) or (isinstance(obs, list) and bool(obs) and isinstance(obs[0], Mapping))
        policy: Any = self._policy
        answers = policy.answers(read_rows([{"prompt": text} for text in ([obs] if single else obs)], "predict", False))
        return answers[0] if single else answers

    def inspect(self, obs: Any) -> dict[str, Any]:  # type: ignore[override]
        raise ConfigError("inspect is for policies that play in envs. For a language model, use predict.")

    def explain(self, observations: Any) -> dict[str, float]:  # type: ignore[override]
        raise ConfigError("explain is for policies that play in envs, not for a language model.")

    def export(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> str:
        """Write a new folder that `from_pretrained` opens. A folder is never overwritten."""
        if (folder := Path(path).expanduser()).exists():
            raise ConfigError(f"{folder} exists already. A language model is exported to a new folder.")
        self._policy.pretrained.save(folder)  # type: ignore[union-attr, operator]
        return "A folder for from_pretrained, with the tokenizer."


class TextPolicy(BasePolicy):
    """The base of the language-model algorithms.

    Only the weights that are trained are part of its state. The rest are loaded from `policy.model.name` each time.
    """

    cfg: TextConfig

    def __init__(
        self, cfg: TextConfig, spec: Spec | None, seed: int, custom: CustomModule | None, clock: Clock | None
    ) -> None:
        """Load the pretrained model and make the optimiser. `spec` is not read: the loaded model gives the spec."""
        if custom:
            raise ConfigError(
                f"{cfg.type} takes no {custom.argument}=. Save it, and give its folder as policy.model.name."
            )
        super().__init__(cfg, spec, seed, custom, clock)
        self.compiler.stay_eager("a language model's batches differ in length, and its time goes to large products")
        with in_float32():
            self.pretrained = self.load()
            self.spec = TextSpec(self.pretrained.fingerprint)
            self.weights = nn.ParameterDict(self.pretrained.trainable())
            rate = cfg.learn.learning_rate or (1e-4 if cfg.model.lora else 2e-6)
            self.optimiser = self.adam([*self.weights.values(), *self.further_layers()], rate)
        self.is_heavy = self.pretrained.model.num_parameters() > 10**6

    @classmethod
    def read_spec(cls, plain: Mapping[str, Any]) -> TextSpec:
        return TypeAdapter(TextSpec).validate_python(plain)

    def load(self) -> Pretrained:
        raise NotImplementedError

    def answers(self, rows: Sequence[Row]) -> list[Any]:
        raise NotImplementedError

    def further_layers(self) -> list[nn.Parameter]:
        """Make any layers that are trained beside the model, such as a value head, and return their weights."""
        return []

    def acting_state(self) -> Tensors:
        return {"weights": self.optimiser.flat}

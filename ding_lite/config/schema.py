"""The base class of every config schema, and validation that explains each wrong option in a sentence."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from ding_lite.config.nesting import value_in
from ding_lite.config.stable_baselines3 import advice_for
from ding_lite.utils.errors import ConfigError, brief, nearest
from ding_lite.utils.registry import POLICY_REGISTRY

Count = Annotated[int, Field(ge=1)]
# Far above any real use, so that a slip of the hand is refused at once rather than filling the machine.
Width = Annotated[int, Field(ge=1, le=65_536)]
Depth = Annotated[int, Field(ge=0, le=1000)]
Processes = Annotated[int, Field(ge=1, le=4096)]
EnvCount = Annotated[int, Field(ge=1, le=100_000)]
Steps = Annotated[int, Field(ge=1, le=100_000)]
BatchSize = Annotated[int, Field(ge=1, le=10_000_000)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
# The ranges that tuning searches, in the form of `tune.space`.
LEARNING_RATES = (5e-5, 5e-3)
DISCOUNT_FACTORS = dict(low=0.9, high=0.999, scale="near_one")


class Schema(BaseModel):
    """A section of a config. Unknown keys are errors, and an attribute's docstring documents its option."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, arbitrary_types_allowed=True, defer_build=True, coerce_numbers_to_str=True
    )

    search_space: ClassVar[Mapping[str, Any]] = {}
    """The options that tuning varies, in the form of `tune.space`. They add to or replace the base classes' entries."""

    @field_validator("*", mode="before")
    @classmethod
    def _plain_value(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        field = cls.model_fields[str(info.field_name)]
        if isinstance(value, bool):
            kinds = set(_leaf_types(field.annotation))
            if bool in kinds or Any in kinds:
                return value
            if type(None) in kinds and any(map(_is_schema, kinds)):
                return {} if value else None  # a section that may be left out, such as `curiosity`
            raise ValueError("it is not a switch, so True and False have no meaning")
        # A section given in part keeps this schema's defaults for the rest, not those of the section's own class.
        if isinstance(field.default, Schema) and isinstance(value, Mapping):
            return {key: getattr(field.default, key) for key in field.default.model_fields_set} | dict(value)
        return value

    @classmethod
    def within(cls, section: Mapping[str, Any]) -> Self:
        """Build this schema from the keys of `section` that are its options. Other keys are ignored."""
        return cls(**{key: section[key] for key in cls.model_fields if key in section})


S = TypeVar("S", bound=Schema)


def validate(schema: type[S], values: Any, path: str, owner: str) -> S:
    """Return `values` as an instance of `schema`, or raise a `ConfigError` that explains every wrong option.

    `path` is the dotted path of `values` in the config. `owner`, such as "dqn", is named in errors.
    """
    try:
        return schema.model_validate(values)
    except ValidationError as failure:
        problems: dict[str, str] = {}
        for error in failure.errors():
            key = _key_in(values, error["loc"], is_missing=error["type"] == "missing")
            full_key = _join(path, key)
            if error["type"] == "extra_forbidden":
                suggestion = _suggest(full_key, list(option_paths(schema, path)), value_in(values, "policy.type"))
                problem = f"{full_key} is not an option of {owner}. {suggestion}"
            else:
                problem = _explain(error, full_key, owner)
            problems.setdefault(key, problem)
        raise ConfigError("\n".join(problems.values())) from None


def option_paths(schema: type[Schema], path: str = "") -> Iterator[str]:
    """The dotted path of every option and section."""
    for name, field in schema.model_fields.items():
        yield _join(path, name)
        for section in _leaf_types(field.annotation):
            if _is_schema(section):
                yield from option_paths(section, _join(path, name))


def stable_baselines3_advice(name: str, algorithm: Any) -> str | None:
    """A sentence on what to write in place of the Stable-Baselines3 option `name`, or None for any other name.

    `algorithm` is the `policy.type`.
    """
    if isinstance(algorithm, str) and algorithm in POLICY_REGISTRY:
        return advice_for(name, list(option_paths(POLICY_REGISTRY.get(algorithm).Config, "policy")))
    return advice_for(name, None)


def _explain(error: Mapping[str, Any], key: str, owner: str) -> str:
    """One of pydantic's errors as a sentence about the option `key`."""
    if error["type"] == "missing":
        return f"{key} is required by {owner}."
    if error["type"] in ("model_type", "dict_type"):
        return f"{key} is {brief(error['input'])}, but it must be a dict of options."
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if isinstance(error["input"], Mapping):
        return f"{key or 'The config'}: {reason}."
    return f"{key} is {brief(error['input'])}, but {reason}."


_SHORT_FORMS = {"lr": "learning_rate"}


def _suggest(key: str, options: Sequence[str], algorithm: Any) -> str:
    """The advice for the unknown option `key`, given the dotted paths of its schema's `options`.

    The same name in another section comes first, then a name of Stable-Baselines3's, then a near name.
    """
    section, _, name = key.rpartition(".")
    name = _SHORT_FORMS.get(name, name)
    anywhere = {option.rpartition(".")[2]: option for option in reversed(options)}
    beside = {option.rpartition(".")[2]: option for option in options if option.rpartition(".")[0] == section}
    is_main_learning_rate = name == "learning_rate" and name not in beside  # and not curiosity's, of the same name
    if name not in anywhere or is_main_learning_rate:
        in_policy = key.startswith("policy.")
        advice = advice_for(name, options) if in_policy else stable_baselines3_advice(name, algorithm)
        if advice:
            return advice
    for candidates, cutoff in ((beside, 0.85), (anywhere, 0.85), (beside, 0.6), (anywhere, 0.7)):
        if match := nearest(name, candidates, cutoff):
            return f"Did you mean {candidates[match]}?"
    return f"The options there are: {', '.join(beside)}." if beside else f"Leave {section} out."


def _key_in(values: Any, location: tuple[int | str, ...], is_missing: bool) -> str:
    """The dotted path in `values` of a pydantic error's `location`, without pydantic's labels for union members."""
    parts = []
    for part in location:
        in_list = isinstance(values, list | tuple) and isinstance(part, int)
        if in_list or (isinstance(values, Mapping) and part in values):
            values = values[part]
            parts.append(str(part))
        elif is_missing:
            parts.append(str(part))
    return ".".join(parts)


def _is_schema(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Schema)


def _leaf_types(annotation: Any) -> Iterator[Any]:
    """The classes that an annotation mentions, inside unions and containers too."""
    arguments = get_args(annotation)
    if isinstance(annotation, bool):  # in a Literal
        yield bool
    if not arguments and (isinstance(annotation, type) or annotation is Any):
        yield annotation
    for argument in arguments:
        yield from _leaf_types(argument)


def _join(path: str, key: str) -> str:
    return ".".join(part for part in (path, key) if part)

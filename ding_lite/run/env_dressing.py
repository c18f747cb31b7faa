"""The keys under `env` that are ours only where the env does not take them itself: wrappers, and padding."""

import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any

from ding_lite.envs.contract.factories import EnvWrappers
from ding_lite.envs.contract.sequences import SEQUENCE_KEYS
from ding_lite.utils.errors import ConfigError, brief, did_you_mean

WRAPPERS = "wrappers"
DRESSING_KEYS = (WRAPPERS, *SEQUENCE_KEYS)
_FORMS = "a class, a function, 'module:Name', or dict(type=one of those, **arguments)"


def takes_argument(maker: Any, key: str) -> bool:
    """Whether a constructor names it: as a parameter, a base class's too, or as text with which to read `**kwargs`."""
    functions = [vars(base).get("__init__") for base in maker.__mro__] if isinstance(maker, type) else [maker]
    for function in filter(inspect.isfunction, (getattr(each, "func", each) for each in functions)):
        code = function.__code__
        has_keywords = code.co_flags & inspect.CO_VARKEYWORDS
        if key in inspect.signature(function).parameters or (has_keywords and key in code.co_consts):
            return True
        if not has_keywords:
            break
    return False


def reads_key(cls: type, key: str) -> bool:
    """Whether a `BaseEnv`'s own code seems to read this key of its config."""
    members = (getattr(member, "__func__", member) for base in cls.__mro__ for member in vars(base).values())
    codes = (member.__code__ for member in members if inspect.isfunction(member))
    return any(key in (*code.co_names, *code.co_consts) for code in codes)


def dressing_of(keys: Mapping[str, Any], is_batched: bool) -> EnvWrappers:
    wrappers = [
        _wrapper(entry, f"env.wrappers[{index}]", is_batched)
        for index, entry in enumerate(wrapper_entries(keys.get(WRAPPERS)))
    ]
    return EnvWrappers(wrappers, {key: keys[key] for key in SEQUENCE_KEYS if keys.get(key) is not None})


def named_function(name: str, where: str) -> Any:
    """What "module:name" stands for. `where` is its key in the config."""
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        hint = did_you_mean(str(error.name), dir(error.obj)) if isinstance(error, AttributeError) else ""
        raise ConfigError(f"{where} is {name!r}, which cannot be imported: {error}.{hint}") from None
    if not callable(found):
        raise ConfigError(f"{where} is {name!r}, which is {brief(found)}, not a class or a function.")
    return found


def wrapper_entries(given: Any) -> Iterator[Any]:
    """A shell takes the quotes out of ["a:B", "c:D"], which then arrives as one text."""
    if isinstance(given, str) and "(" in given:
        raise ConfigError(f"env.wrappers is {given!r}, which cannot be read. Put each 'module:Name' in quotes.")
    if isinstance(given, str):
        yield from filter(None, (name.strip() for name in given.strip("[] ").split(",")))
    elif given is not None:
        yield from given if isinstance(given, list | tuple) else [given]


def _wrapper(entry: Any, where: str, is_batched: bool) -> tuple[Callable[..., Any], dict[str, Any]]:
    arguments = dict(entry) if isinstance(entry, Mapping) else {"type": entry}
    wrapper = arguments.pop("type", None)
    if isinstance(wrapper, str):
        wrapper = named_function(
            f"gymnasium.wrappers{'.vector' * is_batched}:{wrapper}" if wrapper.isidentifier() else wrapper, where
        )
    if not callable(wrapper) or isinstance(wrapper, import_module("gymnasium").Env):
        raise ConfigError(f"{where} is {brief(entry)}, but it must be {_FORMS}.")
    try:
        inspect.signature(wrapper).bind(None, **arguments)
    except TypeError as error:
        name = getattr(wrapper, "__name__", "the wrapper")
        raise ConfigError(
            f"{where} cannot be made: {name}: {error}. Give arguments as dict(type=..., name=value)."
        ) from None
    return wrapper, arguments

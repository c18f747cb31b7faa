"""Imports that wait until they are needed."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from ding_lite.utils.errors import ConfigError


def lazy_names(package: str, **homes: str) -> Callable[[str], Any]:
    """A module `__getattr__` that finds each name in its home module, so that env workers never load torch.

    A home is "module", or "module:name" for a name that is another there.
    """

    def lookup(name: str) -> Any:
        if name not in homes:
            import_module("ding_lite.compat.imports").refuse_absent(package, name)
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home, _, known_as = homes[name].partition(":")
        return getattr(import_module(home), known_as or name)

    return lookup


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"{purpose} needs {module}, which could not be imported ({error}). {how_to_install(extra)}"
        ) from None


def how_to_install(extra: str) -> str:
    return f'In the ding_lite folder, run: pip install ".[{extra}]"'

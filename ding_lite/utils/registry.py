"""Names for the envs, models, policies and tasks that configs refer to. `ding_lite/built_ins.py` lists our own."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from ding_lite.utils.errors import ConfigError, did_you_mean

T = TypeVar("T")


class _BuiltIn(NamedTuple):
    path: str  # "module:Class"
    load: Callable[[str], Any]  # imports that path


class Registry:
    """Classes by name. A built-in class is imported when it is first asked for.

    A built-in name gives way to the user's own class, so that a name added later breaks no one's program.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._built_in: dict[str, _BuiltIn] = {}
        self._entries: dict[str, Any] = {}

    def add_built_ins(self, paths: Mapping[str, str], load: Callable[[str], Any]) -> None:
        for name, path in paths.items():
            self._built_in[name] = self._entries[name] = _BuiltIn(path, load)

    def register(
        self, module_name: str | None = None, module: Any = None, force_overwrite: bool = False
    ) -> Callable[[T], T]:
        """Register a class under a name: as `@REGISTRY.register("name")`, or as `REGISTRY.register("name", Class)`."""

        def add(entry: Any) -> Any:
            name = module_name or entry.__name__
            holder = _path_of(self._entries.get(name, entry))
            # Running a notebook cell or a config file again defines the same class again; that is no clash.
            if holder != _path_of(entry) and not (force_overwrite or self.is_built_in(name)):
                raise ConfigError(
                    f"The {self._kind} name {name!r} already belongs to {holder}. "
                    "Choose another name, or pass force_overwrite=True."
                )
            self._entries[name] = entry
            return entry

        if module is not None:
            add(module)
        return add

    def get(self, name: str) -> Any:
        if name not in self._entries:
            raise ConfigError(
                f"{name!r} is not a registered {self._kind}.{did_you_mean(name, self._entries)} "
                f"The registered ones are: {', '.join(self.query())}. "
                "For one of your own, import the module that registers it first, or list it in import_names."
            )
        entry = self._entries[name]
        return entry.load(entry.path) if isinstance(entry, _BuiltIn) else entry

    def build(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.get(name)(*args, **kwargs)

    def is_built_in(self, name: object) -> bool:
        """Whether `name` is that of a built-in class, and the user has registered no other class under it."""
        if not isinstance(name, str) or name not in self._built_in:
            return False
        return _path_of(self._entries[name]) == self._built_in[name].path

    def query(self) -> list[str]:
        return sorted(self._entries)

    def loadable(self) -> dict[str, Any]:
        """The classes by name, without any built-in one that cannot be imported here."""
        classes = {}
        for name in self.query():
            with suppress(ConfigError):
                classes[name] = self.get(name)
        return classes

    __getitem__ = get
    keys = query

    def __iter__(self) -> Iterator[str]:
        return iter(self.query())

    def __contains__(self, name: str) -> bool:
        return name in self._entries


def _path_of(entry: Any) -> str:
    if isinstance(entry, _BuiltIn):
        return entry.path
    return f"{entry.__module__}:{entry.__qualname__}" if hasattr(entry, "__qualname__") else repr(entry)


ENV_REGISTRY = Registry("env")
MODEL_REGISTRY = Registry("model")
POLICY_REGISTRY = Registry("policy")
TASK_REGISTRY = Registry("task")
TRANSFORM_REGISTRY = Registry("rollout transform")
"""The rollout transforms, each named after the `policy` section that turns it on. They apply in order of name."""
POLICY_SECTION_REGISTRY = Registry("plug-in section")
"""The sections that plug-ins add under `policy`."""

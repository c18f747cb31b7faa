"""Runs a parallel run's processes as Ray actors (extra `ray`). Ray chooses the nodes and ships the code."""

import atexit
import logging
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ding_lite.parallel.launchers import GRACE_SECONDS
from ding_lite.parallel.roles import RoleJob, serve
from ding_lite.parallel.settings import ParallelConfig, Resources
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.lazy import import_extra

_CODE_SUFFIXES = (".py", ".pyi", ".so", ".pyd")  # a package that uses lazy-loader reads its .pyi stub at import
_IGNORE_FILES = (".gitignore", ".rayignore")  # copied so that Ray can leave out the files that they list
_SAMPLE_PRICES = Path("dizoo/trading/ecb_euro_rates.csv")  # public, and the trading env's default


class _RoleActor:
    def run(self, job: RoleJob) -> None:
        serve(job)


class _RunningActor(NamedTuple):
    actor: Any  # Ray's handle, which gets the actor's methods at run time
    run_result: object  # Ray's reference to the result of `run`, which is ready once the role has ended


def connect_to_ray(cfg: ParallelConfig, stack: ExitStack) -> ModuleType:
    """Join the cluster until `stack` closes, and return the `ray` module.

    If the user has called `ray.init` already, that connection and its runtime environment are used.
    """
    ray = import_extra("ray", "ray", "parallel.launcher='ray'")
    if not ray.is_initialized():
        stack.callback(ray.shutdown)
        address = cfg.address or "auto"
        try:
            ray.init(address, runtime_env=_runtime_env(cfg.runtime_env), logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise ConfigError(f"Ray cannot join the cluster at parallel.address, {address}: {error}") from None
    return ray


class RayLauncher:
    """Runs each role as a Ray actor."""

    def __init__(self, cfg: ParallelConfig, stack: ExitStack) -> None:
        self._ray = connect_to_ray(cfg, stack)
        self.host: str | None = cfg.host or self._ray.util.get_node_ip_address()
        self._actor_class = self._ray.remote(_RoleActor)

    def misfit(self, requests: Mapping[str, Resources]) -> str | None:
        """Try to fit the roles onto the live nodes, and describe the first role that does not fit.

        The most demanding roles go first. Each takes the node with the fewest kinds of resource that has room, which
        keeps special nodes free for the roles that need them.
        """
        nodes = [dict(node["Resources"]) for node in self._ray.nodes() if node["Alive"]]
        nodes.sort(key=len)
        needs = {name: _ray_resources(request) for name, request in requests.items()}
        for name in sorted(needs, key=lambda name: _demand(needs[name]), reverse=True):
            need = needs[name]
            node = next((node for node in nodes if _has_room(node, need)), None)
            if node is None:
                return f"{name} needs {need}, and beside the other roles none of the {len(nodes)} live nodes has that"
            for resource, amount in need.items():
                node[resource] -= amount
        return None

    def start(self, job: RoleJob, request: Resources) -> _RunningActor:
        options = dict(num_cpus=request.cpus, num_gpus=request.gpus or 0, resources=request.resources)
        actor = self._actor_class.options(**options).remote()
        return _RunningActor(actor, actor.run.remote(job))

    def ending(self, handle: _RunningActor) -> str | None:
        try:
            finished, _ = self._ray.wait([handle.run_result], timeout=0)
            if not finished:
                return None
            self._ray.get(handle.run_result)
        except (self._ray.exceptions.RayError, ValueError) as error:  # ValueError: Ray has lost track of the result
            return f"was lost ({type(error).__name__}):\n{str(error).strip()}"
        return "ended"

    def stop(self, handles: Sequence[_RunningActor], gently: bool) -> None:
        if gently and handles:
            results = [handle.run_result for handle in handles]
            with suppress(ValueError):  # a result that Ray has lost track of must not keep the actors alive
                self._ray.wait(results, num_returns=len(results), timeout=GRACE_SECONDS)
        for handle in handles:
            self._ray.kill(handle.actor)


def _ray_resources(request: Resources) -> dict[str, float]:
    """The amounts that are not zero, under the names that Ray gives a node's resources."""
    amounts = {"CPU": request.cpus, "GPU": request.gpus, **request.resources}
    return {resource: amount for resource, amount in amounts.items() if amount}


def _demand(need: Mapping[str, float]) -> tuple[int, float]:
    """How hard a role is to place: the kinds of resource that it needs, and then their total amount."""
    return len(need), sum(need.values())


def _has_room(node: Mapping[str, float], need: Mapping[str, float]) -> bool:
    return all(node.get(resource, 0) + 1e-9 >= amount for resource, amount in need.items())


def _runtime_env(users_env: Mapping[str, Any]) -> dict[str, Any]:
    """`parallel.runtime_env`, with the code of the user's imported modules added to its `py_modules`.

    A package that the user has listed there is sent whole, except for .env files, and is not added a second time.
    """
    listed = list(users_env.get("py_modules", ()))
    listed_names = {entry.__name__ if isinstance(entry, ModuleType) else Path(entry).resolve().stem for entry in listed}
    added = [path for path in _users_modules() if Path(path).stem not in listed_names]
    excludes = [".env", ".env.*", *users_env.get("excludes", ())]
    return {**users_env, "py_modules": [*listed, *added], "excludes": excludes}


def _users_modules() -> list[str]:
    """The paths that Ray must send so that other nodes can import the user's modules.

    Ray sends a package's whole folder, with any keys, data and runs in it. So each package is replaced by a temporary
    copy that holds only its code.
    """
    staging = Path(tempfile.mkdtemp(prefix="ding_lite"))
    atexit.register(shutil.rmtree, staging, ignore_errors=True)
    paths = []
    for index, source in enumerate(_uninstalled_modules()):
        if source.is_dir():
            copy = staging / str(index) / source.name  # a namespace package has several folders of one name
            _copy_code(source, copy)
            paths.append(str(copy))
        else:
            paths.append(str(source))
    return paths


def _copy_code(package: Path, copy: Path) -> None:
    copy.mkdir(parents=True)
    for folder, subfolders, names in os.walk(package, followlinks=True):
        subfolders[:] = [name for name in subfolders if _may_hold_code(Path(folder, name))]
        for name in names:
            file = Path(folder, name)
            if _is_sent(file.relative_to(package.parent)) and file.is_file():
                target = copy / file.relative_to(package)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)


def _is_sent(file: Path) -> bool:
    """Whether a file belongs in a package's copy. The path starts with the package's name."""
    is_code = file.suffix in _CODE_SUFFIXES and not file.name.startswith(".")
    return is_code or file.name in _IGNORE_FILES or file == _SAMPLE_PRICES


def _may_hold_code(folder: Path) -> bool:
    """Whether to look for code in `folder`: not if it is hidden, a virtual environment, or a link to an ancestor."""
    is_a_loop = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
    return not (folder.name.startswith(".") or (folder / "pyvenv.cfg").exists() or is_a_loop)


def _uninstalled_modules() -> list[Path]:
    """The imported top-level modules and packages that were not installed, and so may be missing on other nodes."""
    install_folders = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
    found = []
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})  # reading attributes directly could make a lazy module import
        if "." in name or name.startswith("__") or attributes.get("__name__") != name:
            continue
        for location in attributes.get("__path__") or [attributes.get("__file__") or ""]:
            path = Path(location).resolve()
            is_source = path.stem == name and path.exists() and (path.is_dir() or path.suffix == ".py")
            if is_source and not _is_installed(path, install_folders):
                found.append(path)
    return found


def _is_installed(path: Path, install_folders: Sequence[Path]) -> bool:
    if "site-packages" in path.parts or "dist-packages" in path.parts:
        return True
    return any(path.is_relative_to(folder) for folder in install_folders)

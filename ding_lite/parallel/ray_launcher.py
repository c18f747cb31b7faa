"""Roles as Ray actors (extra `ray`). Ray chooses the nodes and ships the code."""

import atexit
import logging
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

from ding_lite.parallel.launchers import GRACE_SECONDS
from ding_lite.parallel.roles import RoleJob, serve
from ding_lite.parallel.settings import ParallelConfig, Resources
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.lazy import import_extra

_CODE_SUFFIXES = (".py", ".so", ".pyd")
_IGNORE_FILES = (".gitignore", ".rayignore")  # Ray leaves out what these name
_SAMPLE_PRICES = Path("dizoo/trading/ecb_euro_rates.csv")  # public, and the trading env's default


class _Role:
    def run(self, job: RoleJob) -> None:
        serve(job)


def connect_to_ray(cfg: ParallelConfig, stack: ExitStack) -> Any:
    """If the caller has run `ray.init` already, that connection and its runtime environment are used."""
    ray = import_extra("ray", "ray", "parallel.launcher='ray'")
    if not ray.is_initialized():
        stack.callback(ray.shutdown)
        try:
            ray.init(cfg.address or "auto", runtime_env=_runtime_env(cfg.runtime_env), logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise ConfigError(
                f"Ray cannot join the cluster at parallel.address, {cfg.address or 'auto'}: {error}"
            ) from None
    return ray


class RayLauncher:
    def __init__(self, cfg: ParallelConfig, stack: ExitStack) -> None:
        ray = self._ray = connect_to_ray(cfg, stack)
        self.host: str | None = cfg.host or ray.util.get_node_ip_address()
        self._actor = ray.remote(_Role)

    def misfit(self, requests: Mapping[str, Resources]) -> str | None:
        """Packs the choosiest roles first, each on the plainest node that has room."""
        nodes = sorted((dict(node["Resources"]) for node in self._ray.nodes() if node["Alive"]), key=len)
        needs = {name: _needs(request) for name, request in requests.items()}
        for name, need in sorted(needs.items(), key=lambda item: (-len(item[1]), -sum(item[1].values()))):
            room = next((node for node in nodes if all(node.get(key, 0) + 1e-9 >= need[key] for key in need)), None)
            if room is None:
                return f"{name} needs {need}, and beside the other roles none of the {len(nodes)} live nodes has that"
            room.update({key: room[key] - need[key] for key in need})
        return None

    def start(self, job: RoleJob, request: Resources) -> Any:
        options = dict(num_cpus=request.cpus, num_gpus=request.gpus or 0, resources=request.resources)
        actor = self._actor.options(**options).remote()
        return actor, actor.run.remote(job)

    def ending(self, handle: Any) -> str | None:
        if not self._ray.wait([handle[1]], timeout=0)[0]:
            return None
        try:
            self._ray.get(handle[1])
        except self._ray.exceptions.RayError as error:
            return f"was lost ({type(error).__name__}):\n{str(error).strip()}"
        return "ended"

    def stop(self, handles: Sequence[Any], gently: bool) -> None:
        if gently and handles:
            self._ray.wait([call for _, call in handles], num_returns=len(handles), timeout=GRACE_SECONDS)
        for actor, _ in handles:
            self._ray.kill(actor)


def _needs(request: Resources) -> dict[str, float]:
    return {
        key: amount
        for key, amount in ({"CPU": request.cpus, "GPU": request.gpus} | request.resources).items()
        if amount
    }


def _runtime_env(given: Mapping[str, Any]) -> dict[str, Any]:
    """What the user lists is sent whole, but for .env files, and in place of our copy of its code."""
    listed = list(given.get("py_modules", ()))
    names = {entry.__name__ if isinstance(entry, ModuleType) else Path(entry).resolve().stem for entry in listed}
    code = [path for path in _users_modules() if Path(path).stem not in names]
    return {**given, "py_modules": [*listed, *code], "excludes": [".env", ".env.*", *given.get("excludes", ())]}


def _users_modules() -> list[str]:
    """Copies that hold only code. Ray sends a package's whole folder, with any keys, data and runs that lie in it."""
    staging = Path(tempfile.mkdtemp(prefix="ding_lite"))
    atexit.register(shutil.rmtree, staging, ignore_errors=True)
    paths = []
    for index, source in enumerate(_uninstalled_modules()):
        if source.is_dir():
            paths.append(staging / str(index) / source.name)  # a namespace package has several folders of one name
            _copy_code(source, paths[-1])
        else:
            paths.append(source)
    return [str(path) for path in paths]


def _copy_code(package: Path, copy: Path) -> None:
    copy.mkdir(parents=True)
    for folder, subfolders, names in os.walk(package, followlinks=True):
        subfolders[:] = [name for name in subfolders if _may_hold_code(Path(folder, name))]
        for file in (Path(folder, name) for name in names):
            within = file.relative_to(package)
            is_code = file.suffix in _CODE_SUFFIXES and not file.name.startswith(".")
            if (is_code or file.name in _IGNORE_FILES or package.name / within == _SAMPLE_PRICES) and file.is_file():
                (copy / within).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy / within)


def _may_hold_code(folder: Path) -> bool:
    """Not a hidden folder, a virtual environment, or a link that leads back up."""
    is_a_loop = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
    return not (folder.name.startswith(".") or (folder / "pyvenv.cfg").exists() or is_a_loop)


def _uninstalled_modules() -> list[Path]:
    """The imported modules and packages that were not installed, and so may be missing on other nodes."""
    installed = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
    found = []
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        if "." in name or name.startswith("__") or attributes.get("__name__") != name:
            continue
        for place in attributes.get("__path__") or [attributes.get("__file__") or ""]:
            path = Path(place).resolve()
            is_installed = any(map(path.is_relative_to, installed)) or {"site-packages", "dist-packages"} & {
                *path.parts
            }
            if path.stem == name and (path.is_dir() or path.suffix == ".py") and path.exists() and not is_installed:
                found.append(path)
    return found

"""Recorded transitions on disk, read into and written from one flat dict of arrays. See docs/offline.md.

Its keys are `reward`, `terminated`, `truncated`, `done`, and `obs`, `next_obs` and `action` or their fields.
"""

import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ding_lite.envs.layout import Arrays
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.notices import inform

FORMAT_VERSION = 1
_SPELLINGS = {
    **dict(observation="obs", observations="obs", next_observation="next_obs", next_observations="next_obs"),
    **dict(actions="action", rewards="reward", timeouts="truncated", truncations="truncated"),
    **dict(state="obs", states="obs", next_state="next_obs", next_states="next_obs", obs_next="next_obs"),
    **dict(dones="done", terminals="terminated", terminations="terminated"),
}
_USED = ("obs", "next_obs", "action", "reward", "terminated", "truncated", "done", "format_version")
_HDF5, _ZIP = b"\x89HDF", b"PK"


def write_dataset(file: BinaryIO, columns: Mapping[str, Any]) -> None:
    np.savez_compressed(file, format_version=np.array(FORMAT_VERSION), **columns)


def read_dataset(source: str) -> Arrays:
    """The kind of file is told by its content."""
    path = Path(source).expanduser()
    if not path.exists() and (installed := _minari_home() / source).is_dir():
        path = installed
    if not path.exists():
        hint = did_you_mean(str(path), map(str, path.parent.glob("*.*")))
        raise ConfigError(f"policy.collect.data_path is {source!r}, but there is no such file or Minari dataset.{hint}")
    try:
        entries = list(_entries(path))
    except ConfigError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        raise ConfigError(
            f"{path} cannot be read; it may be cut short or damaged ({type(error).__name__}: {error})."
        ) from None
    columns: Arrays = {}
    for name, array in sorted(entries, key=lambda entry: entry[0].partition("/")[0] in _USED):  # our spelling wins
        if array is not None:
            columns[_ours(name)] = array
    ignored = [name for name, array in entries if array is None]
    if not any(name.startswith("next_obs") for name in columns):
        for name in (name for name in ignored if "next" in name.lower()):
            raise ConfigError(f"{path} has {name}, which is not read. If it is the next observation, name it next_obs.")
    if ignored:
        inform(f"{path} also has {brief(ignored)}, which are not read.")
    version = columns.pop("format_version", np.array(FORMAT_VERSION))
    if version.tolist() != FORMAT_VERSION:
        raise ConfigError(
            f"{path} has format version {version}, but this ding_lite reads {FORMAT_VERSION}. Upgrade ding_lite."
        )
    return columns


def _ours(name: str) -> str:
    root, slash, rest = name.partition("/")
    return _SPELLINGS.get(root, root) + slash + rest


def _is_used(name: str) -> bool:
    return _ours(name).partition("/")[0] in _USED


def _entries(path: Path) -> Iterator[tuple[str, Any]]:
    """Each array by the file's own name for it; None for one that has no meaning here."""
    folder = path if path.is_dir() else path.parent if path.name in ("main_data.hdf5", "metadata.json") else None
    if folder is not None:
        return _minari(folder)
    with path.open("rb") as file:
        start = file.read(4)
    if start == _HDF5:
        return _hdf5(path)
    if start.startswith(_ZIP) and all(name.endswith(".npy") for name in zipfile.ZipFile(path).namelist()):
        return _npz(path)
    raise ConfigError(
        f"{path} is neither a .npz nor an HDF5 file. A pickle is never opened, since that would run code from it; "
        "save its arrays with numpy.savez(path, obs=..., action=..., reward=..., terminated=..., next_obs=...)."
    )


def _npz(path: Path) -> Iterator[tuple[str, Any]]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        for name in arrays:
            try:
                yield name, arrays[name] if _is_used(name) else None
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise ConfigError(
                    f"{path}: {name} holds Python objects, which are never loaded. Save numbers, and give each field "
                    f"of a dict an array of its own, named {name}/<key>."
                ) from None


def _hdf5(path: Path) -> Iterator[tuple[str, Any]]:
    h5py = import_extra("h5py", "offline", "An HDF5 dataset")
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        for name in (name for name in names if isinstance(file[name], h5py.Dataset)):
            yield name, file[name][()] if _is_used(name) else None


def _minari_home() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()


def _minari(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    data = folder if (folder / "metadata.json").exists() else folder / "data"
    if not (data / "metadata.json").exists():
        raise ConfigError(f"{folder} is a folder, but not a Minari dataset: it has no data/metadata.json.")
    parts: dict[str, list[np.ndarray]] = {}
    for episode in import_extra("minari", "offline", "A Minari dataset").MinariDataset(data).iterate_episodes():
        cut_off = np.array(episode.truncations, bool)
        cut_off[-1:] |= ~np.array(episode.terminations[-1:], bool)
        own = {"reward": episode.rewards, "terminated": episode.terminations, "truncated": cut_off}
        own |= _leaves("action", episode.actions)
        for name, array in _leaves("obs", episode.observations).items():
            own[name], own[f"next_{name}"] = array[:-1], array[1:]
        for name, array in own.items():
            parts.setdefault(name, []).append(array)
    return ((name, np.concatenate(arrays)) for name, arrays in parts.items())


def _leaves(name: str, value: Any) -> Arrays:
    if not isinstance(value, dict | tuple):
        return {name: np.asarray(value)}
    branches = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for part, branch in branches for key, leaf in _leaves(f"{name}/{part}", branch).items()}

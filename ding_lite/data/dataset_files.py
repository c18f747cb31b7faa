"""Recorded transitions on disk, read into and written from one flat dict of arrays. See docs/offline.md.

Its keys are `reward`, `terminated`, `truncated`, `done`, and `obs`, `next_obs` and `action` or their fields.
"""

import json
import math
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from ding_lite.config.paths import usable_path
from ding_lite.data.dataset import DatasetContent
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.contract.validator import is_text
from ding_lite.utils.errors import ConfigError, brief, byte_size, did_you_mean
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.notices import inform
from ding_lite.utils.resources import require_memory

FORMAT_VERSION = 1
_SPELLINGS = {
    **dict(observation="obs", observations="obs", next_observation="next_obs", next_observations="next_obs"),
    **dict(actions="action", rewards="reward", timeouts="truncated", truncations="truncated"),
    **dict(state="obs", states="obs", next_state="next_obs", next_states="next_obs", obs_next="next_obs"),
    **dict(dones="done", terminals="terminated", terminations="terminated"),
}
_USED = ("obs", "next_obs", "action", "reward", "terminated", "truncated", "done", "format_version")
_HDF5, _ZIP, _PARQUET = b"\x89HDF", b"PK", b"PAR1"
_MOST_UNWRITTEN_BYTES = 100_000_000  # a writer may leave out flags or rewards that are all zero, but not this much
_ADVICE = "A dataset is held in memory whole, so save a part of it."


def write_dataset(file: BinaryIO, columns: Mapping[str, Any]) -> None:
    np.savez_compressed(file, format_version=np.array(FORMAT_VERSION), **columns)


def read_dataset(
    source: Any,
    named: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Any] | None = None,
    option: str = "policy.collect.data_path",
) -> DatasetContent:
    """`source` is a path or a DataFrame, given as `option`. `named` and `shapes` are as in `table_arrays`."""
    read = _read(path := _found(source, option)) if isinstance(source, str) else source
    if not isinstance(read, list):
        return _tables().table_arrays(read, named or {}, shapes or {}, _SPELLINGS)
    if named:
        raise ConfigError(f"policy.collect.columns is for a table, but {path} holds arrays, which go by their names.")
    arrays = _by_our_names(path, read)
    return DatasetContent(arrays, frozenset(arrays), {})


def _tables() -> ModuleType:
    return import_module("ding_lite.data.dataset_tables")  # which loads pandas


def _found(source: str, option: str) -> Path:
    path = usable_path(source, option)
    if not path.exists() and os.path.isdir(installed := _minari_home() / source):
        path = installed
    if not path.exists():
        hint = did_you_mean(str(path), map(str, path.parent.glob("*.*")))
        raise ConfigError(f"{option} is {source!r}, but there is no such file or Minari dataset.{hint}")
    return path


def _read(path: Path) -> Any:
    """A DataFrame, or a list of arrays with the file's own names for them: None for one that has no meaning here."""
    try:
        return _by_kind(path)
    except ConfigError:
        raise
    except MemoryError as error:
        raise ConfigError(f"{path} does not fit in the memory that is available. {error} {_ADVICE}") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except Exception as error:  # each library has errors of its own for a damaged file
        raise ConfigError(
            f"{path} cannot be read; it may be cut short or damaged ({type(error).__name__}: {error})."
        ) from None


def _by_our_names(path: Path, entries: list[tuple[str, Any]]) -> Arrays:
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


def _by_kind(path: Path) -> Any:
    """A CSV file is told by its name, and the others by their content."""
    folder = path if path.is_dir() else path.parent if path.name in ("main_data.hdf5", "metadata.json") else None
    if path.is_dir() and not any(path.rglob("metadata.json")) and any(path.rglob("*.parquet")):
        return _tables().read_parquet(path)
    if folder is not None:
        return list(_minari(folder))
    with path.open("rb") as file:
        start = file.read(4)
    if start == _HDF5:
        return list(_hdf5(path))
    if start == _PARQUET:
        return _tables().read_parquet(path)
    if start.startswith(_ZIP) and all(name.endswith(".npy") for name in zipfile.ZipFile(path).namelist()):
        return list(_npz(path))
    if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt")):
        return _tables().read_csv(path)
    raise ConfigError(
        f"{path} is not a .npz, HDF5, Parquet or .csv file. A pickle is never opened, since that would run code "
        "from it; save its arrays with "
        "numpy.savez(path, obs=..., action=..., reward=..., terminated=..., next_obs=...)."
    )


def _npz(path: Path) -> Iterator[tuple[str, Any]]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        _require_arrays(path, arrays.zip)
        for name in arrays:
            yield name, arrays[name] if _is_used(name) else None


def _require_arrays(path: Path, archive: zipfile.ZipFile) -> None:
    total, form = 0, np.lib.format
    for member in (entry for entry in archive.infolist() if _is_used(entry.filename.removesuffix(".npy"))):
        with archive.open(member) as file:
            is_first_version = form.read_magic(file) == (1, 0)
            shape, _, dtype = (form.read_array_header_1_0 if is_first_version else form.read_array_header_2_0)(file)
        if dtype.hasobject:
            name = member.filename.removesuffix(".npy")
            raise ConfigError(
                f"{path}: {name} holds Python objects, which are never loaded. Save numbers, and give each field of a "
                f"dict an array of its own, named {name}/<key>."
            )
        if (size := math.prod(shape) * dtype.itemsize) > member.file_size:
            raise ConfigError(
                f"{path} is cut short or damaged: {member.filename} declares shape {shape}, which is "
                f"{byte_size(size)}, but holds {byte_size(member.file_size)}."
            )
        total += size
    require_memory(total, f"Reading {path}", _ADVICE)


def _hdf5(path: Path) -> Iterator[tuple[str, Any]]:
    with import_extra("h5py", "offline", "An HDF5 dataset").File(path, "r") as file:
        arrays = dict(_arrays_in(file))
        used = (entry for entry in arrays.items() if _is_used(entry[0]))
        require_memory(_declared_bytes(path, used), f"Reading {path}", _ADVICE)
        for name, array in arrays.items():
            yield name, array[()] if _is_used(name) else None


def _arrays_in(file: Any) -> Iterator[tuple[str, Any]]:
    """An HDF5 file's datasets, unread."""
    names: list[str] = []
    file.visit(names.append)
    return ((name, array) for name in names if hasattr(array := file[name], "shape"))


def _declared_bytes(path: Path, arrays: Iterable[tuple[str, Any]]) -> int:
    """HDF5 reads what was never written as zeros, so a few kilobytes can declare any size."""
    total = unwritten = 0
    for name, array in arrays:
        total += (size := (array.size or 0) * array.dtype.itemsize)
        if array.chunks:
            unwritten += max(0, size - array.id.get_num_chunks() * math.prod(array.chunks) * array.dtype.itemsize)
        elif not array.id.get_storage_size() and not array.is_virtual:
            unwritten += size
        if unwritten > _MOST_UNWRITTEN_BYTES:
            raise ConfigError(
                f"{path}: {name} declares shape {array.shape}, which is {byte_size(size)}, but "
                f"{byte_size(unwritten)} of the file's arrays were never written. Did its writer stop early?"
            )
    return total


def _minari_home() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()


def _minari(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    data = folder if (folder / "metadata.json").exists() else folder / "data"
    if not (data / "metadata.json").exists():
        raise ConfigError(f"{folder} is a folder, but not a Minari dataset: it has no data/metadata.json.")
    parts: dict[str, list[np.ndarray]] = {}
    for episode in _opened_minari(data).iterate_episodes():
        cut_off = np.array(episode.truncations, bool)
        cut_off[-1:] |= ~np.array(episode.terminations[-1:], bool)
        columns = {"reward": episode.rewards, "terminated": episode.terminations, "truncated": cut_off}
        columns |= _leaves("action", episode.actions)
        for name, array in _leaves("obs", episode.observations).items():
            columns[name], columns[f"next_{name}"] = array[:-1], array[1:]
        for name, array in columns.items():
            parts.setdefault(name, []).append(array)
    return ((name, np.concatenate(arrays)) for name, arrays in parts.items())


def _opened_minari(data: Path) -> Any:
    """Minari believes its metadata, and says nothing of sizes before it has read an episode."""
    minari = import_extra("minari", "offline", "A Minari dataset")
    metadata, size = json.loads((data / "metadata.json").read_bytes()), 0
    if missing := [key for key in ("observation_space", "action_space") if key not in metadata]:
        raise ConfigError(
            f"{data / 'metadata.json'} lacks {' and '.join(missing)}. Minari would then run the code that the dataset "
            "names as its env, which is never done. Add your env's spaces to that file, as "
            "minari.serialization.serialize_space writes them."
        )
    if metadata["data_format"] == "hdf5":
        with import_extra("h5py", "offline", "A Minari dataset").File(data / "main_data.hdf5", "r") as file:
            episodes, size = len(file), _declared_bytes(data, _arrays_in(file))
    else:
        episodes = sum(path.is_dir() for path in data.iterdir())
    if (declared := metadata["total_episodes"]) > episodes:
        raise ConfigError(f"{data} is cut short or damaged: it declares {declared:,} episodes, but holds {episodes:,}.")
    dataset = minari.MinariDataset(data)
    obs, action = (  # from the spaces, since images may be stored as JPEG
        sum(leaf.nbytes for leaf in _leaves("", space.sample()).values())
        for space in (dataset.observation_space, dataset.action_space)
    )
    # The episodes are held while they are joined, and each observation is then a next observation too.
    require_memory(max(size, int(dataset.total_steps) * (3 * obs + 2 * action)), f"Reading {data}", _ADVICE)
    return dataset


def _leaves(name: str, value: Any) -> Arrays:
    """A dict's text is left out, as it is of an env's observation."""
    if not isinstance(value, dict | tuple):
        return {name: np.asarray(value)}
    if isinstance(value, dict):
        value = {key: branch for key, branch in value.items() if not is_text(branch)}
    branches = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for part, branch in branches for key, leaf in _leaves(f"{name}/{part}", branch).items()}

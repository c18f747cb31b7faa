"""Recorded transitions on disk, read into and written from one flat dict of arrays. See docs/offline.md.

The keys are `reward`, `terminated`, `truncated`, `done`, `step_duration`,
and `obs`, `next_obs` and `action` or their fields.
"""

import glob
import json
import math
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import numpy as np

from ding_lite.config.paths import usable_path
from ding_lite.data.dataset import ARRAY_SPELLINGS, DatasetContent, TableOptions
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.contract.step_measures import DURATION
from ding_lite.envs.contract.validator import is_text
from ding_lite.utils.errors import ConfigError, brief, byte_size, did_you_mean
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.notices import inform
from ding_lite.utils.resources import require_memory

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_USED = ("obs", "next_obs", "action", "reward", "terminated", "truncated", "done", DURATION, "format_version")
_HDF5, _ZIP, _PARQUET = b"\x89HDF", b"PK", b"PAR1"
_MINARI_FILES = ("main_data.hdf5", "metadata.json")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".xls", ".parquet", ".gz", ".zip")
_MOST_UNWRITTEN_BYTES = 100_000_000  # a writer may leave out flags or rewards that are all zero, but not this much
_ADVICE = "A dataset is held in memory whole, so save a part of it."

Source: TypeAlias = "str | list[str] | pd.DataFrame"
NamedArray = tuple[str, np.ndarray | None]
"""An array's name in the file, and the array. That is None for a name that is not used, and so is not read."""


def write_dataset(file: BinaryIO, columns: Mapping[str, Any]) -> None:
    np.savez_compressed(file, format_version=np.array(FORMAT_VERSION), **columns)


def read_dataset(
    source: Source,
    columns: Mapping[str, Any] | None = None,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    option: str = "policy.collect.data_path",
    table_options: TableOptions | None = None,
) -> DatasetContent:
    """Read the dataset at a path or in a DataFrame. `option` is the config key that gave it, for errors.

    `columns`, `shapes` and `table_options` are for a table: see `table_content`.
    """
    table_options = table_options or TableOptions()
    with explaining_errors(source):
        found = located(source, option)
        if isinstance(found, Path):
            named = _named_arrays(found)  # which refuses an unknown format
            if columns or table_options != TableOptions():
                raise ConfigError(
                    f"policy.collect.columns, encoding, decimal and sheet are for a table, but {found} holds arrays, "
                    "which go by their names."
                )
            arrays = _by_our_names(found, list(named))
            return DatasetContent(arrays, frozenset(arrays), {})
        from ding_lite.data.dataset_tables import table_content  # here, since it loads pandas

        return table_content(found, columns or {}, shapes or {}, table_options)


def name_of(source: Source) -> str:
    """The dataset's name at the start of a sentence."""
    if isinstance(source, list):
        return source[0] if len(source) == 1 else f"The table in {len(source)} files"
    return source if isinstance(source, str) else "The DataFrame"


def located(source: Source, option: str) -> "Path | list[Path | pd.DataFrame]":
    """The path of a dataset of named arrays, or else the parts of a table."""
    if not isinstance(source, str | list):
        return [source]
    paths = [path for each in ([source] if isinstance(source, str) else source) for path in _found(each, option)]
    paths = [file for path in paths for file in _tables_in(path) or [path]]
    for path, count in Counter(path.resolve() for path in paths).items():
        if count > 1:
            raise ConfigError(f"{option} names {path} twice, so its rows would count double.")
    arrays = [path for path in paths if not _is_table(path)]
    if arrays and len(paths) > 1:
        raise ConfigError(f"{option} names several files, which must all be tables, but {arrays[0]} is none.")
    return arrays[0] if arrays else list(paths)


def _found(source: str, option: str) -> list[Path]:
    """The file or folder at `source`, the installed Minari dataset with that id, or the files that it matches."""
    usable_path(re.sub("[*?]", "_", source), option)  # on Windows, a pattern is no valid name
    path = Path(source).expanduser()
    if not path.exists() and os.path.isdir(_minari_home() / source):
        path = _minari_home() / source
    paths = [path] if path.exists() else _in_natural_order(map(Path, glob.glob(str(path))))
    if not paths:
        hint = did_you_mean(str(path), map(str, path.parent.glob("*.*")))
        raise ConfigError(f"{option} is {source!r}, but there is no such file or Minari dataset.{hint}")
    return paths


def _tables_in(path: Path) -> list[Path]:
    """The tables in a folder that is no Minari or Parquet dataset. Text files may be notes, so they come last."""
    if not path.is_dir() or any(path.rglob("metadata.json")):
        return []
    tables = [file for file in path.iterdir() if file.is_file() and file.suffix.lower() in _TABLE_SUFFIXES]
    tables = [file for file in _in_natural_order(tables) if not file.name.startswith((".", "~$"))]
    tables = [file for file in tables if file.suffix.lower() != ".txt"] or tables
    if all(file.suffix.lower() == ".parquet" for file in tables):
        return []
    inform(f"{path} holds these tables: {brief([file.name for file in tables])}.")
    return tables


def _in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted so that day2.csv comes before day10.csv."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)))


@contextmanager
def explaining_errors(source: Source) -> Iterator[None]:
    path = name_of(source)
    try:
        yield
    except (ConfigError, ContractViolation):
        raise
    except MemoryError as error:
        raise ConfigError(f"{path} does not fit in the memory that is available. {error} {_ADVICE}") from None
    except Exception as error:  # each library has errors of its own for a damaged file
        raise ConfigError(
            f"{path} cannot be read; it may be cut short or damaged ({type(error).__name__}: {error})."
        ) from None


def _by_our_names(path: Path, entries: list[NamedArray]) -> Arrays:
    columns: Arrays = {}
    for name, array in sorted(entries, key=lambda entry: entry[0].partition("/")[0] in _USED):  # our spelling wins
        if array is not None:
            columns[_our_name(name)] = array
    ignored = [name for name, array in entries if array is None]
    like_next_obs = [name for name in ignored if "next" in name.lower()]
    if like_next_obs and not any(name.startswith("next_obs") for name in columns):
        raise ConfigError(
            f"{path} has {like_next_obs[0]}, which is not read. If it is the next observation, name it next_obs."
        )
    if ignored:
        inform(f"{path} also has {brief(ignored)}, which are not read.")
    version = columns.pop("format_version", np.array(FORMAT_VERSION))
    if version.tolist() != FORMAT_VERSION:
        raise ConfigError(
            f"{path} has format version {version}, but this ding_lite reads {FORMAT_VERSION}. Upgrade ding_lite."
        )
    return columns


def _our_name(name: str) -> str:
    root, slash, rest = name.partition("/")
    return ARRAY_SPELLINGS.get(root, root) + slash + rest


def _is_used(name: str) -> bool:
    return _our_name(name).partition("/")[0] in _USED


def _is_table(path: Path) -> bool:
    """Whether `path` is a table, rather than named arrays. Parquet is told by its content, other tables by suffix."""
    if path.is_dir():
        return not any(path.rglob("metadata.json")) and any(path.rglob("*.parquet"))
    if path.name in _MINARI_FILES or _is_npz(path) or _first_bytes(path) == _HDF5:
        return False
    return _first_bytes(path) == _PARQUET or path.suffix.lower() in _TABLE_SUFFIXES


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _is_npz(path: Path) -> bool:
    if not _first_bytes(path).startswith(_ZIP):
        return False
    with zipfile.ZipFile(path) as archive:
        return all(name.endswith(".npy") for name in archive.namelist())


def _named_arrays(path: Path) -> Iterator[NamedArray]:
    if path.is_dir():
        return _minari(path)
    if path.name in _MINARI_FILES:
        return _minari(path.parent)
    if _first_bytes(path) == _HDF5:
        return _hdf5(path)
    if _is_npz(path):
        return _npz(path)
    raise ConfigError(
        f"{path} is not a .npz, HDF5, Parquet, .csv, .json or .xlsx file. A pickle is never opened, since that "
        "would run code from it; save its arrays with "
        "numpy.savez(path, obs=..., action=..., reward=..., terminated=..., next_obs=...)."
    )


def _npz(path: Path) -> Iterator[NamedArray]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        _check_npz_headers(path, arrays.zip)
        for name in arrays:
            yield name, arrays[name] if _is_used(name) else None


def _check_npz_headers(path: Path, archive: zipfile.ZipFile) -> None:
    """Refuse arrays of objects, arrays that are cut short and a total past the memory, before any is read."""
    total = 0
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        if not _is_used(name):
            continue
        with archive.open(member) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        if dtype.hasobject:
            raise ConfigError(
                f"{path}: {name} holds Python objects, which are never loaded. Save numbers, and give each field of a "
                f"dict an array of its own, named {name}/<key>."
            )
        size = math.prod(shape) * dtype.itemsize
        if size > member.file_size:
            raise ConfigError(
                f"{path} is cut short or damaged: {member.filename} declares shape {shape}, which is "
                f"{byte_size(size)}, but holds {byte_size(member.file_size)}."
            )
        total += size
    require_memory(total, f"Reading {path}", _ADVICE)


def _hdf5(path: Path) -> Iterator[NamedArray]:
    with import_extra("h5py", "offline", "An HDF5 dataset").File(path, "r") as file:
        arrays = dict(_arrays_in(file))
        used = (entry for entry in arrays.items() if _is_used(entry[0]))
        require_memory(_declared_bytes(path, used), f"Reading {path}", _ADVICE)
        for name, array in arrays.items():
            yield name, array[()] if _is_used(name) else None


def _arrays_in(file: Any) -> Iterator[tuple[str, Any]]:
    """An HDF5 file's datasets by name, still unread."""
    names: list[str] = []
    file.visit(names.append)
    for name in names:
        entry = file[name]
        if hasattr(entry, "shape"):  # a group has none
            yield name, entry


def _declared_bytes(path: Path, arrays: Iterable[tuple[str, Any]]) -> int:
    """The arrays' total size. HDF5 reads unwritten parts as zeros, so a file with much unwritten is refused."""
    total = unwritten = 0
    for name, array in arrays:
        size = (array.size or 0) * array.dtype.itemsize
        total += size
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
        raise ConfigError(
            f"{folder} is a folder with no tables, and not a Minari dataset: it has no data/metadata.json."
        )
    parts: dict[str, list[np.ndarray]] = {}
    for episode in _opened_minari(data).iterate_episodes():
        cut_off = np.array(episode.truncations, bool)
        cut_off[-1:] |= ~np.array(episode.terminations[-1:], bool)
        columns = {"reward": episode.rewards, "terminated": episode.terminations, "truncated": cut_off}
        if DURATION in (episode.infos or {}):  # whose first entry may be the reset's
            columns[DURATION] = np.asarray(episode.infos[DURATION])[-len(episode.rewards) :]
        columns |= _leaves("action", episode.actions)
        for name, array in _leaves("obs", episode.observations).items():
            columns[name] = array[:-1]
            columns[f"next_{name}"] = array[1:]
        for name, array in columns.items():
            parts.setdefault(name, []).append(array)
    return ((name, np.concatenate(arrays)) for name, arrays in parts.items())


def _opened_minari(data: Path) -> Any:
    """Open a `MinariDataset`, after checking its metadata, which Minari trusts, and its size, which Minari ignores."""
    minari = import_extra("minari", "offline", "A Minari dataset")
    metadata = json.loads((data / "metadata.json").read_bytes())
    missing = [key for key in ("observation_space", "action_space") if key not in metadata]
    if missing:
        raise ConfigError(
            f"{data / 'metadata.json'} lacks {' and '.join(missing)}. Minari would then run the code that the dataset "
            "names as its env, which is never done. Add your env's spaces to that file, as "
            "minari.serialization.serialize_space writes them."
        )
    if metadata["data_format"] == "hdf5":
        with import_extra("h5py", "offline", "A Minari dataset").File(data / "main_data.hdf5", "r") as file:
            episodes = len(file)
            size = _declared_bytes(data, _arrays_in(file))
    else:
        episodes = sum(path.is_dir() for path in data.iterdir())
        size = 0
    declared = metadata["total_episodes"]
    if declared > episodes:
        raise ConfigError(f"{data} is cut short or damaged: it declares {declared:,} episodes, but holds {episodes:,}.")
    dataset = minari.MinariDataset(data)
    obs_bytes = _sample_bytes(dataset.observation_space)  # from the space, since images may be stored as JPEG
    action_bytes = _sample_bytes(dataset.action_space)
    # The episodes are held while they are joined, and each observation is then a next observation too.
    step_bytes = 3 * obs_bytes + 2 * action_bytes
    require_memory(max(size, int(dataset.total_steps) * step_bytes), f"Reading {data}", _ADVICE)
    return dataset


def _sample_bytes(space: Any) -> int:
    return sum(leaf.nbytes for leaf in _leaves("", space.sample()).values())


def _leaves(name: str, value: Any) -> Arrays:
    """The arrays in nested dicts and tuples, by path. A dict's text is left out, as it is of an env's observation."""
    if isinstance(value, dict):
        branches = {key: branch for key, branch in value.items() if not is_text(branch)}
    elif isinstance(value, tuple):
        branches = dict(enumerate(value))
    else:
        return {name: np.asarray(value)}
    leaves: Arrays = {}
    for key, branch in branches.items():
        leaves |= _leaves(f"{name}/{key}", branch)
    return leaves

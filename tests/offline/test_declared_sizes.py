"""A dataset's declared size is checked before any of it is read."""

import gzip
import json
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from ding_lite.config import ConfigError
from ding_lite.data.dataset_files import read_dataset


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("ding_lite.utils.resources.available_memory", lambda: 20_000_000)


def test_an_npz_that_unpacks_to_more_than_the_memory_is_refused_unless_that_array_is_not_read(little_memory):
    np.savez_compressed("d.npz", obs=np.zeros(1_500_000), next_obs=np.zeros(1_500_000))
    with pytest.raises(ConfigError, match=r"d\.npz needs 24 MB, but 20 MB of memory"):
        read_dataset("d.npz")
    np.savez_compressed("d.npz", obs=[1.0], infos=np.zeros(3_000_000))
    assert read_dataset("d.npz").arrays["obs"] == [1.0]


def test_a_table_whose_cells_would_not_fit_in_memory_is_refused_packed_or_not(little_memory):
    text = b"obs,action\n" + b"1,0\n" * 1_000_000
    Path("d.csv").write_bytes(text)
    Path("d.csv.gz").write_bytes(gzip.compress(text))
    for name in ("d.csv", "d.csv.gz"):
        with pytest.raises(ConfigError, match=r"reading it needs [\d.]+ MB, but 20 MB of memory"):
            read_dataset(name)


def test_an_npz_that_declares_more_than_it_holds_is_refused():
    with zipfile.ZipFile("d.npz", "w") as archive, archive.open("obs.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, dict(descr="<f8", fortran_order=False, shape=(10**9, 3)))
    with pytest.raises(ConfigError, match=r"obs\.npy declares shape .* 24 GB, but holds 128 bytes"):
        read_dataset("d.npz")


@pytest.mark.parametrize("name", ["~nosuchuser/d.npz", "x" * 300, "a\0/d.npz"], ids=["~", "long", "NUL"])
@pytest.mark.posix
def test_a_name_that_no_dataset_can_have_is_refused(name):
    with pytest.raises(ConfigError, match=r"policy\.collect\.data_path .* cannot be used"):
        read_dataset(name)


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [None, (1000, 3)])
def test_hdf5_arrays_that_were_never_written_are_refused_whatever_memory_is_free(chunks):
    import h5py

    with h5py.File("d.h5", "w") as file:
        array = file.create_dataset("obs", (10**7, 3), "f8", chunks=chunks)
        if chunks:
            array[:10] = 1
    with pytest.raises(ConfigError, match=r"obs declares shape .* 240 MB.* never written"):
        read_dataset("d.h5")


@pytest.mark.slow
def test_hdf5_flags_that_were_left_at_zero_and_virtual_arrays_are_read(monkeypatch):
    import h5py

    monkeypatch.setattr("ding_lite.data.dataset_files._MOST_UNWRITTEN_BYTES", 100)
    with h5py.File("d.h5", "w") as file:
        file["source"], layout = np.arange(50.0), h5py.VirtualLayout((50,), "f8")
        layout[:] = h5py.VirtualSource(file["source"])
        file.create_virtual_dataset("obs", layout)
        file.create_dataset("timeouts", (50,), bool)
        file.create_dataset("infos/unused", (10**10,), "f8")
    data = read_dataset("d.h5").arrays
    assert data["obs"].tolist() == list(range(50)) and data["truncated"].tolist() == [False] * 50


@pytest.mark.slow
def test_an_hdf5_file_that_unpacks_to_more_than_the_memory_is_refused(little_memory):
    import h5py

    with h5py.File("d.h5", "w") as file:
        file.create_dataset("obs", data=np.zeros(3_000_000), compression="gzip")
    with pytest.raises(ConfigError, match=r"d\.h5 needs 24 MB"):
        read_dataset("d.h5")


def minari_dataset(storage, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").resolve()))
    columns = dict(actions=[0], rewards=[1.0], terminations=[True], truncations=[False])
    episode = EpisodeBuffer(observations=np.zeros((2, 4), np.float32), **columns)
    minari.create_dataset_from_buffers("toy-v0", [episode], gymnasium.make("CartPole-v1"), data_format=storage)
    return Path("store/toy-v0/data")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is set to None")
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
@pytest.mark.parametrize(("key", "words"), [("total_steps", "needs 64 MB"), ("total_episodes", "but holds 1")])
def test_minaris_metadata_is_checked_first(storage, key, words, monkeypatch, little_memory):
    path = minari_dataset(storage, monkeypatch) / "metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: 10**6}))
    with pytest.raises(ConfigError, match=words):
        read_dataset("toy-v0")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is set to None")
def test_a_minari_episode_that_was_never_written_is_refused(monkeypatch):
    import h5py

    with h5py.File(minari_dataset("hdf5", monkeypatch) / "main_data.hdf5", "a") as file:
        file.create_dataset("episode_0/infos/x", (3 * 10**7,), "f8")
    with pytest.raises(ConfigError, match=r"episode_0/infos/x declares .* never written"):
        read_dataset("toy-v0")

"""A dataset's text is left out, and the code that it names is never run."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from ding_lite.config import ConfigError
from ding_lite.data.dataset import as_rollout
from ding_lite.data.dataset_files import read_dataset
from ding_lite.envs.contract.errors import ContractViolation
from tests.envs.managers import launched
from tests.own_problem.envs import Pay

pytestmark = pytest.mark.filterwarnings("ignore:.*(is set to None|env_spec is None|text is left out)")
SEEN = np.arange(6, dtype=np.float32).reshape(3, 2)


class Told(Pay):
    observation_space = spaces.Dict(state=Pay.observation_space, order=spaces.Text(9))

    def obs(self):
        return dict(state=super().obs(), order="pay")


def write_minari(monkeypatch, storage="hdf5"):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    steps = dict(actions=[0, 1], rewards=[0, 1], terminations=[False, True], truncations=[False, False])
    episode = minari.data_collector.EpisodeBuffer(observations=dict(state=SEEN, order=["pay"] * 3), **steps)
    given = dict(observation_space=Told.observation_space, action_space=Told.action_space)
    minari.create_dataset_from_buffers("told-v0", [episode], data_format=storage, **given)


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_a_minari_datasets_text_is_left_out(storage, monkeypatch):
    write_minari(monkeypatch, storage)
    arrays = read_dataset("told-v0").arrays
    rollout, _ = as_rollout(arrays, launched("base", [Told]).spec)
    assert "obs/order" not in arrays and np.array_equal(rollout.next_obs["state"], SEEN[1:])


def test_an_array_of_text_is_left_out_but_one_of_numbers_is_refused():
    spec, arrays = launched("base", [Told]).spec, {"obs/state": SEEN, "action": [0, 1, 0]}
    rollout, _ = as_rollout(arrays | {"obs/order": np.array(["pay"] * 3)}, spec, for_values=False)
    assert list(rollout.obs) == ["state"]
    with pytest.raises(ContractViolation, match="has obs/order, which the env's observation lacks"):
        as_rollout(arrays | {"obs/order": np.ones(3)}, spec, for_values=False)


@pytest.mark.slow
@pytest.mark.parametrize("left_out", [None, "observation_space", "action_space"])
def test_the_env_that_a_minari_dataset_names_is_never_imported(left_out, monkeypatch):
    from gymnasium.envs.registration import EnvSpec

    write_minari(monkeypatch)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("named_by_a_dataset.py").write_text("from tests.offline.test_text_and_code import Told")
    path, named = Path("told-v0/data/metadata.json"), EnvSpec("Told-v0", "named_by_a_dataset:Told").to_json()
    metadata = json.loads(path.read_text()) | dict(env_spec=named, eval_env_spec=named)
    path.write_text(json.dumps({key: value for key, value in metadata.items() if key != left_out}))
    if left_out:
        with pytest.raises(ConfigError, match=f"lacks {left_out}"):
            read_dataset("told-v0")
    else:
        assert read_dataset("told-v0").arrays["reward"].tolist() == [0, 1]
    assert "named_by_a_dataset" not in sys.modules

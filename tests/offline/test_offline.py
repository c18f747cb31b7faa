import pickle
from itertools import islice
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from ding_lite import load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.config import ConfigError
from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import merged
from ding_lite.data.dataset import as_rollout
from ding_lite.data.dataset_files import read_dataset
from ding_lite.entry import collect_demo_data, eval, serial_pipeline_offline
from ding_lite.policy import create_policy
from ding_lite.policy.building import policy_config
from ding_lite.rl_utils.losses import conservative_gap, expectile_loss
from ding_lite.utils import POLICY_REGISTRY
from ding_lite.worker import Learner
from tests.envs.managers import launched
from tests.policy.algorithms import OFFLINE
from tests.policy.test_deploying import LAST, Everything
from tests.policy.test_options import NEEDS, flipped, options_of
from tests.running import checkpoint, config, metrics, result, same
from tests.toy_envs import Aim, Corridor, Guess

slow = pytest.mark.slow
OF_TABLES = ("collect.encoding", "collect.decimal", "collect.sheet")


def play(env, choose, rows):
    """What a user's own logging loop would save."""
    table, (obs, _) = [], env.reset(seed=0)
    while len(table) < rows:
        action = choose(obs)
        after, reward, terminated, truncated, _ = env.step(action)
        table.append((obs, action, reward, terminated, truncated, after))
        obs = env.reset()[0] if terminated or truncated else after
    return dict(zip(["obs", "action", "reward", "terminated", "truncated", "next_obs"], map(np.array, zip(*table))))


def at_random(env, rows=2000):
    env.action_space.seed(0)
    discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
    return play(env, lambda _: (int if discrete else np.asarray)(env.action_space.sample()), rows)


def offline(env, name, steps, path="data.npz", env_keys=None, **keys):
    sizes = dict(actor_head_hidden_size=32) | ({} if name == "bc" else dict(critic_head_hidden_size=32))
    own = dict(collect=dict(data_path=path), model=sizes, learn=dict(batch_size=64))
    return config(env, name, None, max_train_iter=steps, env_keys=env_keys or {}, policy_keys=merged(own, keys))


@pytest.mark.parametrize(
    ("name", "env", "goal"),
    [
        ("iql", Aim, 4.2),
        pytest.param("cql", Corridor, 0.74, marks=slow),
        pytest.param("iql", Corridor, 0.74, marks=slow),
        pytest.param("cql", Aim, 4.2, marks=slow),
        pytest.param("td3_bc", Aim, 4.2, marks=slow),
    ],
)
@pytest.mark.usefixtures("with_compiling")
def test_an_offline_algorithm_finds_a_good_policy_in_random_play_resumes_exactly_and_reloads(name, env, goal):
    np.savez("data.npz", **at_random(env()))
    whole = serial_pipeline_offline(offline(env, name, 1500) | dict(exp_name="whole"))
    serial_pipeline_offline(offline(env, name, 500))
    serial_pipeline_offline(cfg := offline(env, name, 1500), resume=True)
    assert same(checkpoint("whole")["policy"], checkpoint()["policy"])
    assert result()["eval_value"] >= goal and result()["env_step"] == 0
    assert eval(cfg, load_path=LAST) == result()["eval_value"]
    obs = np.linspace(0, 27, 9)[:, None]
    assert np.array_equal(whole.predict(obs), load_policy("whole").predict(obs))


def test_cloning_resumes_exactly():
    np.savez("data.npz", **at_random(Aim(), 200))
    serial_pipeline_offline(offline(Aim, "bc", 150) | dict(exp_name="whole"))
    serial_pipeline_offline(offline(Aim, "bc", 50))
    serial_pipeline_offline(offline(Aim, "bc", 150), resume=True)
    assert same(checkpoint("whole")["policy"], checkpoint()["policy"])


@pytest.mark.slow
def test_a_recorded_teacher_is_cloned_from_the_command_line(with_reports):
    serial_pipeline(config("CartPole-v1", "ppo", 2000, exp_name="teacher"))
    assert main(["-m", "collect", "--load-path", "teacher", "--env-step", "1501", "-o", "data.npz"]) == 0
    data, teacher = np.load("data.npz", allow_pickle=False), load_policy("teacher")
    assert len(data["reward"]) == 1501 and np.array_equal(teacher.predict(data["obs"]), data["action"])
    goes_on = ~(data["terminated"] | data["truncated"])
    assert not goes_on[-1] and np.array_equal(data["next_obs"][goes_on], data["obs"][1:][goes_on[:-1]])
    flags = ["--set", "policy.collect.data_path=data.npz", "--exp-name", "run", "--train-iter", "500"]
    assert main(["-e", "CartPole-v1", "-p", "bc", *flags]) == 0
    assert (load_policy(LAST).predict(data["obs"]) == data["action"]).mean() > 0.9
    assert [line["train_iter"] for line in metrics()] == list(range(0, 501, 50))
    assert "gradient steps" in Path("run/report.html").read_text()
    with pytest.raises(ConfigError, match="does not exist yet"):
        collect_demo_data(None, 0, 10, "data.npz", state_dict_path="teacher")


def test_structured_observations_masks_and_hybrid_actions_survive_recording():
    teacher = serial_pipeline(cfg := config(Everything, "ppo", 128, exp_name="teacher"))
    collect_demo_data(cfg, 0, 200, "data.npz", state_dict_path="teacher", epsilon=0.5)
    outputs, (rollout, _) = teacher._policy.outputs, as_rollout(read_dataset("data.npz").arrays, teacher._policy.spec)
    again = outputs.decode(outputs.encode(rollout.action))
    assert all(np.allclose(again[key], rollout.action[key], atol=1e-6) for key in again)
    serial_pipeline_offline(offline(Everything, "bc", 5))
    data = dict(np.load("data.npz"))
    data["obs/action_mask"][7] = False
    np.savez("data.npz", **data)
    with pytest.raises(ConfigError, match="action in row 7 is one that obs/action_mask forbids"):
        serial_pipeline_offline(offline(Everything, "bc", 5))


def changed(name, row, value):
    def spoil(data):
        data[name] = data[name].astype(float)
        data[name][row] = value

    return spoil


@pytest.mark.parametrize(
    ("env", "spoil", "words"),
    [
        (Guess, changed("obs", (17, 2), np.nan), r"obs\[2\] in row 17 holds nan"),
        (Guess, changed("next_obs", (3, 0), 1e300), r"next_obs\[0\] in row 3 holds 1e\+300"),
        (Guess, changed("reward", slice(5, 8), np.inf), "reward in row 5 holds inf.*So do 2 more"),
        (Guess, changed("action", 9, 3), "action in row 9 holds 3, but the env takes discrete actions from 0 to 2"),
        (Guess, changed("action", 9, 0.5), "action in row 9 holds 0.5"),
        (Guess, changed("terminated", 2, 2), "terminated in row 2 holds 2"),
        (Aim, changed("action", 4, -0.3), r"action\[0\] in row 4 holds -0.3.*from 10.0 to 30.0"),
        (Guess, lambda data: data.update(obs=data["obs"][:, :2]), r"obs has shape \(2,\), but the env's has \(3,\)"),
        (Guess, lambda data: data.update(action=data["action"][1:]), r"action has shape \(29,\).*30 rows"),
        (Guess, lambda data: data.pop("action"), "lacks action"),
        (Guess, lambda data: data.update(action=np.array([{}] * 30)), "action holds Python objects"),
        (Guess, lambda data: data.update(format_version=2), "format version 2"),
        (Guess, lambda data: data.update({key: value[:0] for key, value in data.items()}), "no rows"),
    ],
)
def test_data_that_does_not_fit_is_refused_with_its_field_and_row(env, spoil, words):
    spoil(data := at_random(env(), 30))
    np.savez("data.npz", **data)
    with pytest.raises(ConfigError, match=words):
        serial_pipeline_offline(offline(env, "bc", 5))
    assert not Path("run").exists()


def test_pickles_missing_and_cut_files_and_changed_data_are_refused():
    np.savez("data.npz", **(data := at_random(Guess(), 30)))
    Path("cut.npz").write_bytes(Path("data.npz").read_bytes()[:500])
    Path("data.pkl").write_bytes(pickle.dumps(data))
    for path, words in [("cut.npz", "cut short"), ("data.pkl", "never opened"), ("dat.npz", "mean data.npz")]:
        with pytest.raises(ConfigError, match=words):
            serial_pipeline_offline(offline(Guess, "bc", 5, path))
    serial_pipeline_offline(offline(Guess, "bc", 5))
    np.savez("data.npz", **data | dict(reward=data["reward"] + 1))
    with pytest.raises(ConfigError, match="has changed since"):
        serial_pipeline_offline(offline(Guess, "bc", 9), resume=True)
    with pytest.raises(ConfigError, match="call serial_pipeline"):
        serial_pipeline_offline(config(Guess))
    with pytest.raises(ConfigError, match="takes no env steps"):
        serial_pipeline(offline(Guess, "bc", 5), max_env_step=9)


def test_rows_are_linked_only_where_they_continue_one_another():
    spec = launched("base", [Corridor]).spec
    data = dict(obs=[0, 1, 2, 0, 5, 6], action=[1] * 6, reward=[0] * 6, terminated=[0, 0, 1, 0, 0, 0])
    rollout, whole = as_rollout(data | dict(next_obs=[1, 2, 0, 1, 6, 7]), spec)
    assert rollout.successor.tolist() == [1, 2, -1, -1, 5, -1] and whole.all()
    rollout, whole = as_rollout(data | dict(truncated=[0, 0, 0, 1, 0, 0]), spec)
    assert whole.tolist() == [True, True, True, False, True, False]
    assert rollout.next_obs["obs"][[0, 1, 4], 0].tolist() == [1, 2, 6]


def test_train_epoch_counts_passes_over_the_data():
    np.savez("data.npz", **at_random(Guess(), 640))
    serial_pipeline_offline(offline(Guess, "bc", None, learn=dict(train_epoch=3)))
    assert result()["train_iter"] == 30


def test_the_losses_match_hand_worked_values():
    assert expectile_loss(torch.tensor([2.0, -2.0]), 0.75).tolist() == [3, 1]
    gap = conservative_gap(torch.tensor([[3.0, 1.0]]).log(), torch.tensor([0.5, 0.5]).log(), torch.tensor([1.0]))
    assert gap.item() == pytest.approx(np.log(8) - 1)


@slow
@pytest.mark.parametrize("name", OFFLINE)
def test_every_option_changes_what_is_learnt_and_the_policy_exports(name):
    np.savez("data.npz", **at_random(Aim(), 200))

    def weights(keys):
        torch.manual_seed(0)
        policy = POLICY_REGISTRY.get(name)(policy_config(keys | dict(compile=False)), envs.spec, seed=0)
        policy.clock.max_train_iter = 6
        assert len(list(islice(Learner(policy, envs).updates(), 6))) == 6
        return torch.cat([parameter.detach().ravel() for parameter in policy.parameters()])

    envs, idle, unflipped = launched("base", [Aim]), [], {}
    for path in set(options_of(name)) - {"collect.data_path", "learn.train_epoch", *OF_TABLES}:
        keys = offline(Aim, name, 6)["policy"]
        for assignment in NEEDS.get(path, ()):
            keys = with_assignment(keys, assignment)
        if "epoch_num" in path or (name == "bc" and path in ("reward_norm", "learn.ignore_done")):
            continue  # one counts rounds of 50 steps, and the others can only be False
        if repr(keys) not in unflipped:
            unflipped[repr(keys)] = weights(keys)
            assert torch.equal(unflipped[repr(keys)], weights(keys))
        changed = with_assignment(keys, f"{path}={flipped(policy_config(keys), path)!r}")
        if torch.equal(unflipped[repr(keys)], weights(changed)):
            idle.append(path)
    assert idle == []
    assert "action float" in serial_pipeline_offline(offline(Aim, name, 6, compile=False)).export("policy.onnx")


@slow
def test_di_engines_hdf5_layout_loads():
    import h5py

    data = at_random(Aim(), 50)
    with h5py.File("expert_demos.hdf5", "w") as file:
        for name in ("obs", "action", "next_obs"):
            file.create_dataset(name, data=data[name], compression="gzip")
        file["reward"], file["done"] = data["reward"][:, None], data["terminated"]
    rollout, _ = as_rollout(read_dataset("expert_demos.hdf5").arrays, launched("base", [Aim]).spec)
    assert np.allclose(rollout.reward, data["reward"]) and np.array_equal(rollout.terminated, data["terminated"])
    serial_pipeline_offline(offline(Aim, "td3_bc", 5, "expert_demos.hdf5"))


@slow
@pytest.mark.filterwarnings("ignore:.*is set to None")
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "Blackjack-v1"])
def test_a_dataset_that_minari_wrote_loads_by_id_or_folder(env_id, storage, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").resolve()))
    data, episodes = at_random(env := gymnasium.make(env_id), 450), []
    for rows in np.split(np.arange(450), np.flatnonzero((data["terminated"] | data["truncated"])[:-1]) + 1):
        seen = np.concatenate([data["obs"][rows], data["next_obs"][rows[-1:]]])
        columns = [list(data[name][rows]) for name in ("action", "reward", "terminated", "truncated")]
        named = dict(zip(["actions", "rewards", "terminations", "truncations"], columns))
        episodes.append(EpisodeBuffer(observations=tuple(seen.T) if "jack" in env_id else seen, **named))
    minari.create_dataset_from_buffers("toy/random-v0", episodes, env, data_format=storage)
    for path in ("toy/random-v0", "store/toy/random-v0"):
        rollout, _ = as_rollout(read_dataset(path).arrays, launched("base", [lambda: gymnasium.make(env_id)]).spec)
        assert np.allclose(np.column_stack(list(rollout.next_obs.values())), data["next_obs"])
        assert np.array_equal(rollout.terminated, data["terminated"]) and rollout.done[-1]
    serial_pipeline_offline(offline(env_id, "iql", 5, "toy/random-v0"))


def test_the_reward_scale_does_not_depend_on_the_order_of_the_rows():
    data, factors = at_random(gymnasium.make("Pendulum-v1"), 1000), []
    envs = launched("base", [lambda: gymnasium.make("Pendulum-v1")])
    for order in (np.arange(1000), np.random.default_rng(0).permutation(1000)):
        np.savez("data.npz", **{name: array[order] for name, array in data.items()})
        policy = create_policy(offline("Pendulum-v1", "iql", 1)["policy"], envs)
        Learner(policy, envs)
        factors.append(policy.reward_scale.factor)
    assert factors[1] == pytest.approx(factors[0], rel=0.3) and factors[0] != 1


def test_other_libraries_endings_and_names_are_read_as_they_mean_them():
    spec, base = launched("base", [Corridor]).spec, dict(state=[0, 1, 0, 1], actions=[1] * 4, rewards=[0] * 4)

    def read(ignore_done=False, **more):
        np.savez("data.npz", **base, **more)
        rollout, whole = as_rollout(read_dataset("data.npz").arrays, spec, ignore_done=ignore_done)
        return rollout.terminated.nonzero()[0].tolist(), whole.nonzero()[0].tolist()

    assert read(dones=[0, 1, 0, 1], timeouts=[0, 1, 0, 0]) == ([3], [0, 2, 3])
    assert read(done=[0, 1, 0, 1], terminated=[0, 0, 0, 1]) == ([3], [0, 2, 3])
    assert read(done=[0, 1, 0, 1], ignore_done=True) == ([], [0, 2])
    assert read(done=[0] * 4, obs_next=[1, 2, 1, 2]) == ([], [0, 1, 2, 3])
    with pytest.raises(ConfigError, match="has s_next, which is not read"):
        read(done=[0] * 4, s_next=[1, 2, 1, 2])


def test_cloning_needs_only_observations_and_actions():
    data = at_random(Guess(), 30)
    np.savez("data.npz", obs=data["obs"], action=data["action"])
    serial_pipeline_offline(offline(Guess, "bc", 2))
    with pytest.raises(ConfigError, match="lacks reward"):
        serial_pipeline_offline(offline(Guess, "iql", 2))

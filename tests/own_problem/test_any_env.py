"""Wrappers, functions, text fields, batched envs, one simulator, and a varying number of things."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from ding_lite import load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.entry import eval as evaluate
from ding_lite.entry import parallel_pipeline
from ding_lite.envs import EnvError, check_env
from ding_lite.utils.errors import ConfigError
from tests.envs.managers import QUICKEST
from tests.own_problem.envs import Bonus, Largest, Pay, Rig, Signs, make_pay
from tests.running import config, metrics, result, short_config

HERE = "tests.own_problem.envs"
PICKING = dict(max_sequence_length=8, action_picks_from="things")


@pytest.mark.parametrize(
    ("wrappers", "bonus"),
    [
        ([Bonus], 100),
        ([f"{HERE}:Bonus"], 100),
        ([dict(type=Bonus, amount=1000), lambda env: Bonus(env, 5000)], 6000),
        ([Bonus, dict(type="ClipReward", min_reward=0, max_reward=50)], 50),
    ],
)
def test_wrappers_apply_in_order_to_training_and_evaluation(wrappers, bonus):
    serial_pipeline(config(Pay, steps=120, env_keys=dict(rate=0.0, wrappers=wrappers)))
    assert metrics()[-1]["collect/return_mean"] == result()["eval_value"] == 4 * bonus


def test_wrappers_come_from_the_command_line_reach_workers_and_resume(capsys):
    command = ["-e", "CartPole-v1", "-p", "dqn", "--exp-name", "run", "--set", "env.manager.type=subprocess"]
    command += ["--set", f"env.wrappers=[{HERE}:Bonus]", "--set", "env.stop_value=None"]
    command += ["--set", f"env.manager.context={QUICKEST}", "--set", "env.max_episode_steps=12"]
    command += ["--set", "policy.random_collect_size=100", "--set", "policy.collect.n_sample=64"]
    assert main([*command, "--env-step", "200"]) == main([*command, "--env-step", "300", "--resume"]) == 0
    assert result()["eval_value"] > 500 and result()["env_step"] >= 300
    assert main(["-m", "eval", "--load-path", "run"]) == 2  # a checkpoint never has a module imported
    assert "env.wrappers is" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("wrappers", "words"),
    [
        (["gymnasium.wrappers:ClipRewrd"], "Did you mean ClipReward"),
        (["TimeLimit"], "max_episode_steps"),
        ([dict(type=Bonus, amont=1)], "amont"),
        ([3], "must be a class"),
    ],
)
def test_a_wrong_wrapper_is_refused_before_anything_starts(wrappers, words):
    with pytest.raises(ConfigError, match=rf"env.wrappers\[0\].*{words}"):
        serial_pipeline(config(Pay, env_keys=dict(wrappers=wrappers)))


def test_an_env_that_takes_wrappers_itself_still_gets_them():
    class Own(Pay):
        def __init__(self, wrappers):
            super().__init__(rate=0.0, length=len(wrappers))

    serial_pipeline(config(Own, steps=120, env_keys=dict(wrappers=["a", "b", "c"])))
    assert metrics()[-1]["eval/length_mean"] == 3


@pytest.mark.parametrize("maker", [make_pay, f"{HERE}:make_pay", lambda rate: Pay(rate)])
def test_a_function_makes_the_env_from_the_sections_keys(maker):
    serial_pipeline(
        config(Pay, steps=120, env_keys=dict(type=maker, rate=7.0), evaluation=dict(baselines=dict(one=lambda _: 1)))
    )
    assert metrics()[-1]["eval/baseline/one"] == 28


class Ordered(Pay):
    observation_space = spaces.Dict(state=Pay.observation_space, order=spaces.Text(20))

    def obs(self):
        return {"state": super().obs(), "order": "go north"}


@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_text_is_left_out_with_one_notice(manager, capsys):
    policy = serial_pipeline(config(Ordered, steps=120, env_keys=dict(manager=dict(type=manager, context=QUICKEST))))
    assert capsys.readouterr().err.count("obs['order']") == 1
    obs = Ordered().reset()[0]
    assert np.array_equal(policy.inspect(obs)["q"], policy.inspect(obs | {"order": "go south"})["q"])


@pytest.mark.parametrize(
    "space", [spaces.Graph(spaces.Box(0, 1, (2,)), None), spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))])]
)
def test_other_spaces_are_refused_by_name(space):
    own = type("Own", (Pay,), dict(observation_space=space, obs=lambda self: space.sample()))
    with pytest.raises(EnvError, match=type(space).__name__):
        serial_pipeline(config(own))


@pytest.mark.parametrize(
    ("mode", "tensors"), [("NextStep", True), ("SameStep", False), ("SameStep", True), ("Disabled", False)]
)
def test_a_batched_env_is_made_once_for_each_role_and_is_learnt(mode, tensors):
    Signs.built.clear()
    keys = dict(mode=mode, tensors=tensors, collector_env_num=9, n_evaluator_episode=6, manager=dict(type="auto"))
    serial_pipeline(config(Signs, "ppo", 1500, env_keys=keys, policy_keys=dict(learn=dict(learning_rate=0.01))))
    assert Signs.built == [9, 6]
    assert result()["eval_value"] == metrics()[-1]["eval/length_mean"] == 4
    assert 3 < metrics()[-1]["collect/length_mean"] < 4.1


@pytest.mark.parametrize("manager", ["base", "subprocess", "gym_vector"])
def test_a_batched_env_is_scored_alike_under_every_manager(manager):
    cfg = config(Signs, steps=120, env_keys=dict(manager=dict(type=manager, context=QUICKEST)))
    serial_pipeline(cfg)
    assert evaluate(config(Signs, steps=120), load_path="run/ckpt/ckpt_last.pth.tar") == result()["eval_value"]


def test_an_id_with_only_a_batched_version_trains():
    gymnasium.register("OnlySigns-v0", vector_entry_point=f"{HERE}:Signs")
    try:
        serial_pipeline(config("OnlySigns-v0", steps=120, env_keys=dict(mode="SameStep", manager=dict(type="auto"))))
    finally:
        del gymnasium.registry["OnlySigns-v0"]
    assert metrics()[-1]["eval/length_mean"] == 3.75


def test_a_batched_env_is_validated_and_checked():
    with pytest.raises(EnvError, match=r"env 3 \(Signs\), step\(\) call 7.*NaN"):
        serial_pipeline(config(Signs, env_keys=dict(nan_at=7, collector_env_num=4)))
    check_env(Signs)
    with pytest.raises(EnvError, match="NaN"):
        check_env(lambda num_envs: Signs(num_envs, nan_at=30))


@pytest.mark.parametrize("manager", ["base", "subprocess", "auto"])
def test_evaluation_borrows_the_one_simulator(manager):
    keys = dict(collector_env_num=1, evaluator_env_num=0, manager=dict(type=manager, context=QUICKEST))
    often = dict(eval=dict(evaluator=dict(eval_freq=4)), learn=dict(learning_rate=0.01))
    serial_pipeline(cfg := config(Rig, "ppo", 512, env_keys=keys, policy_keys=often))
    assert result()["eval_value"] == 4 == evaluate(cfg, load_path="run")
    assert {line["collect/length_mean"] for line in metrics()[1:]} == {4}


def test_a_second_simulator_suggests_borrowing_and_the_parallel_pipeline_refuses_it():
    with pytest.raises(EnvError, match=r"(?s)already has a client.*evaluator_env_num=0"):
        serial_pipeline(config(Rig, env_keys=dict(collector_env_num=1)))
    with pytest.raises(ConfigError, match="needs the serial pipeline"):
        parallel_pipeline(config(Rig, env_keys=dict(evaluator_env_num=0)))


def test_borrowing_that_cuts_every_episode_short_is_mentioned(capsys):
    keys = dict(collector_env_num=1, evaluator_env_num=0, n_evaluator_episode=1, length=200)
    serial_pipeline(config(Rig, "ppo", env_keys=keys, policy_keys=dict(eval=dict(evaluator=dict(eval_freq=1)))))
    assert "No training episode has reached its end" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "exploring"),
    [("ppo", {}), pytest.param("dqn", dict(other=dict(eps=dict(decay=500))), marks=pytest.mark.slow)],
)
def test_picking_among_a_varying_number_of_things_carries_over_to_more(name, exploring, with_compiling):
    held_out, keys = dict(env=dict(most=8)), PICKING | dict(n_evaluator_episode=50, evaluator_env_num=10)
    faster = dict(learn=dict(learning_rate=3e-3)) | exploring
    serial_pipeline(config(Largest, name, 3000, env_keys=keys, evaluation=held_out, policy_keys=faster))
    assert result()["eval_value"] > 0.7 > 0.4 > metrics()[-1]["eval/baseline/random"]


@pytest.mark.parametrize(("name", "output", "when_absent"), [("ppo", "probs", 0), ("dqn", "q", -np.inf)])
def test_a_pick_follows_its_thing_in_any_order_and_is_never_an_absent_one(name, output, when_absent):
    policy = serial_pipeline(config(Largest, name, 128, env_keys=PICKING))
    obs = Largest(8).reset(seed=3)[0]
    count = len(obs["things"])
    forward, backward = (policy.inspect(obs | {"things": obs["things"][::step]})[output] for step in (1, -1))
    assert np.ptp(forward[:count]) > 1e-4, "the things are told apart"
    np.testing.assert_allclose(forward[:count], backward[:count][::-1], atol=1e-5)
    assert count < 8 and set(forward[count:]) == {when_absent}
    assert load_policy("run").predict(obs) == forward.argmax()


def test_too_many_things_and_no_limit_are_explained():
    with pytest.raises(EnvError, match=r"obs\['things'\] has \d items, above the limit of 3"):
        serial_pipeline(config(Largest, env_keys=PICKING | dict(max_sequence_length=3)))
    with pytest.raises(EnvError, match="max_sequence_length"):
        serial_pipeline(config(Largest))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "keys", "name"),
    [(Signs, {}, "ppo"), (Largest, PICKING, "dqn"), (Ordered, {}, "ppo"), (make_pay, dict(wrappers=[Bonus]), "dqn")],
)
@pytest.mark.usefixtures("with_forked_roles")
def test_each_kind_of_env_trains_in_the_parallel_pipeline(env, keys, name):
    parallel_pipeline(config(env, name, 600, env_keys=keys, parallel=dict(collectors=1)))
    assert result()["env_step"] >= 600 and result()["train_iter"] and "eval/baseline/random" in metrics()[-1]


@pytest.mark.parametrize(
    "maker", [lambda: gymnasium.make("Blackjack-v1"), lambda num_envs: gymnasium.make_vec("Blackjack-v1", num_envs)]
)
def test_a_tuple_space_is_no_sequence(maker, capsys):
    serial_pipeline(config(maker, steps=120))
    assert capsys.readouterr().err == ""


class Fussy(Pay):
    def action_masks(self):
        return np.arange(2) == self.steps % 2

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


def test_the_masks_of_a_batchs_single_envs_are_obeyed():
    serial_pipeline(
        config(
            lambda num_envs: gymnasium.vector.SyncVectorEnv([Fussy] * num_envs),
            steps=120,
            env_keys=dict(wrappers=["RecordEpisodeStatistics"]),
        )
    )
    assert result()["eval_value"] == metrics()[-1]["eval/baseline/random"] == 2


def test_a_function_gets_the_env_id_or_it_is_refused():
    policy = serial_pipeline(
        config(lambda env_id="Acrobot-v1": gymnasium.make(env_id), steps=120, env_keys=dict(env_id="CartPole-v1"))
    )
    assert policy.predict(np.zeros(4)) in (0, 1)
    with pytest.raises(ConfigError, match="takes no env_id"):
        serial_pipeline(config(make_pay, steps=120, env_keys=dict(env_id="CartPole-v1")))


def test_a_wrapper_left_out_later_is_mentioned(capsys):
    serial_pipeline(short_config(env_keys=dict(wrappers=["FlattenObservation"])))
    evaluate(short_config(), load_path="run")
    assert "was trained with env.wrappers=['FlattenObservation'], and now has []" in capsys.readouterr().err


def test_it_is_said_which_of_several_fields_picks(capsys):
    class Crane(Largest):
        action_space = spaces.Dict({"job": spaces.Discrete(8), "crane": spaces.Discrete(8)})

        def step(self, action):
            return super().step(action["crane"])

    serial_pipeline(config(Crane, "ppo", steps=128, env_keys=PICKING))
    assert "action['crane'] picks the item" in capsys.readouterr().err

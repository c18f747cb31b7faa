import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.config.nesting import merged
from ding_lite.entry import eval
from ding_lite.envs import EnvError, check_env, create_env_manager
from dizoo.petting_zoo import PettingZooEnv
from tests.policy.algorithms import quick
from tests.running import checkpoint, config, metrics, result, same
from tests.teams.games import Desk, Lift, Relay, Rivals, Seats
from tests.toy_envs import Guess

LAST = "run/ckpt/ckpt_last.pth.tar"
slow = pytest.mark.slow
TEAMS = [
    ("ppo", Seats, {}),
    pytest.param("qmix", Seats, {}, marks=slow),
    pytest.param("qmix", Seats, dict(mixer=False), marks=slow),
    pytest.param("ppo", Seats, dict(lstm_type="gru"), marks=slow),
    pytest.param("discrete_sac", Seats, {}, marks=slow),
    pytest.param("ppo", Lift, {}, marks=slow),
    pytest.param("sac", Lift, {}, marks=slow),
    pytest.param("td3", Lift, {}, marks=slow),
]


def team(env, name, steps, env_keys=None, **keys):
    keys = merged(merged(quick(name), dict(multi_agent=True)), keys)
    return config(env, name, steps, env_keys=dict(n_evaluator_episode=12) | (env_keys or {}), policy_keys=keys)


@pytest.mark.parametrize(("name", "env", "model"), TEAMS)
def test_a_team_learns_to_coordinate_and_resumes_and_reloads(name, env, model):
    goal = 4 if env is Seats else 3.4
    cfg = team(env, name, 30_000, dict(stop_value=goal), model=model, eval=dict(evaluator=dict(eval_freq=100)))
    serial_pipeline(cfg, max_env_step=256)
    before = checkpoint()["policy"]
    serial_pipeline(cfg, max_env_step=256, resume=True)
    assert same(before, checkpoint()["policy"])
    trained, loaded = serial_pipeline(cfg, resume=True), load_policy(LAST)
    assert result()["stop"] and eval(cfg, load_path=LAST) == result()["eval_value"]
    game = env()
    obs = game.reset()
    assert str(trained.predict(obs)) == str(action := loaded.predict(obs))
    assert game.step(action).reward > 0.5


@slow
@pytest.mark.parametrize(("name", "env"), [("ppo", Seats), ("qmix", Seats), ("sac", Lift)])
def test_a_team_exports(name, env):
    signature = serial_pipeline(team(env, name, 200, compile=False)).export("team.onnx")
    assert "obs/agent_state" in signature and ("['rows', 3]" if env is Seats else "action/left") in signature


@slow
def test_four_traders_in_ten_subprocess_envs_learn_off_policy_after_a_random_warm_up():
    env = dict(collector_env_num=10, manager=dict(type="subprocess", info_keys=["profit"]))
    sizes = dict(agent_num=4, agent_obs_shape=6, global_obs_shape=12, action_shape=3)
    serial_pipeline(team(Desk, "discrete_sac", 2500, env, random_collect_size=500, model=sizes))
    assert result()["eval_value"] > 9 and "info/profit" in metrics()[-1]


@pytest.mark.parametrize(("name", "total"), [("ppo", -2), ("discrete_sac", -2), ("ddpg", -2), ("qmix", 0)])
def test_each_agent_follows_its_own_reward_except_in_qmix(name, total):
    rates = dict(
        ddpg=["learning_rate_actor", "learning_rate_critic"], discrete_sac=["learning_rate_policy", "learning_rate_q"]
    )
    learn = dict.fromkeys(rates.get(name, ["learning_rate"]), 0.01)
    serial_pipeline(team(Rivals, name, 300, dict(continuous=name == "ddpg"), learn=learn))
    assert result()["eval_value"] == pytest.approx(total, abs=0.1)


@pytest.mark.parametrize(("name", "env"), [("ppo", Seats), ("discrete_sac", Seats), ("sac", Lift), ("qmix", Seats)])
def test_an_actor_reads_only_its_own_state_and_a_critic_the_global_one(name, env):
    policy = serial_pipeline(team(env, name, 128))._policy
    raw = {key: np.float32([value]) for key, value in env().reset().items()}

    def outputs(**changes):
        obs = policy.prepared(policy.players.split(raw | changes))
        if name == "ppo":
            return policy.network(obs, None)[:2]
        if name == "qmix":
            return policy.q(obs, torch.zeros(3, policy.state_size))[0], policy.q.mixed(torch.ones(3, 1), obs)
        return policy.actor(obs), policy.critic.network(obs, *[torch.zeros(2, 1)] * (name == "sac"))

    moved = raw["agent_state"].copy()
    moved[0, 1] += 0.5
    (actor, critic), (same_actor, other_critic) = outputs(), outputs(global_state=raw["global_state"] + 0.5)
    assert torch.equal(actor, same_actor) and not torch.equal(critic, other_critic)
    assert (outputs(agent_state=moved)[0] != actor).any(1).tolist()[:2] == [False, True]


def test_the_mixer_never_falls_when_an_agents_value_rises():
    policy = serial_pipeline(team(Seats, "qmix", 8))._policy
    torch.manual_seed(0)
    for parameter in policy.q.mixer.parameters():
        nn.init.normal_(parameter)
    obs = {key: torch.randn(1500, *shape) for key, shape in policy.inputs.shapes.items()}
    values = (3 * torch.randn(1500, 1)).requires_grad_()
    (slopes,) = torch.autograd.grad(policy.q.mixed(values, obs).sum(), values)
    assert slopes.min() >= 0 and slopes.std() > 0


def test_a_users_network_encodes_each_agents_own_observation():
    class Own(nn.Linear):
        def forward(self, obs):
            assert "global_state" not in obs
            return super().forward(torch.cat([obs["agent_state"], obs["agent_index"]], 1))

    for name in ("ppo", "discrete_sac", "qmix"):
        before = (model := Own(6, 8)).weight.clone()
        serial_pipeline(team(Seats, name, 128), model=model)
        assert not torch.equal(before, model.weight)


class Unlike(Seats):
    def __init__(self, cfg):
        self.action_space = spaces.MultiDiscrete([4, 4, 3])


@pytest.mark.parametrize(
    ("env", "name", "keys", "words"),
    [
        (Guess, "ppo", {}, r"'agent_state' of shape \(agents"),
        (Seats, "dqn", {}, "These algorithms can: ddpg, discrete_sac, ppo, qmix, sac, td3"),
        (Unlike, "ppo", {}, "need actions of one form"),
        (Seats, "sac", {}, r"would work: discrete_sac, ppo, qmix\."),
        (Seats, "ppo", dict(model=dict(agent_num=4)), "agent_num is 4, but the env's is 3"),
        (Seats, "ppo", dict(model=dict(share_encoder=True)), "share_encoder cannot be True"),
    ],
)
def test_a_team_that_cannot_work_is_refused(env, name, keys, words):
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(team(env, name, 100, **keys))


def test_check_env_and_the_default_manager_give_a_team_an_action_for_each_agent():
    class Unmasked(Seats):
        def observe(self):
            return {key: value for key, value in super().observe().items() if key != "action_mask"}

        def step(self, action):
            return super().step(action % 3)

    check_env(Unmasked, 20)
    assert "a step takes" in str(create_env_manager(dict(num_workers=2), [Unmasked] * 2))


def test_a_team_without_multi_agent_is_pointed_out(capsys):
    serial_pipeline(config(Desk, "ppo", 128))
    assert "multi_agent=True" in capsys.readouterr().err


def test_the_petting_zoo_adapter_pads_unlike_agents_and_lets_one_finish_early():
    env = PettingZooEnv(dict(parallel_env=Relay))
    first = env.reset()
    assert first["agent_state"].tolist() == [[1, 0, 0], [0, 0, 1]]
    assert first["action_mask"].tolist() == [[True, True, False], [False, True, True]]
    steps = [env.step(np.array([1, 2])) for _ in range(4)]
    assert [step.reward.tolist() for step in steps] == [[1, 1], [1, 1], [0, 1], [0, 1]]
    assert [step.done for step in steps] == [False, False, False, True] and steps[3].info["TimeLimit.truncated"]
    for step in steps[1:]:
        assert step.obs["agent_state"].tolist() == [[0, 0, 0], [0, 0, 1]]
        assert step.obs["action_mask"][0].tolist() == [True, False, False]


@pytest.mark.parametrize("name", ["ppo", "qmix"])
def test_agents_that_finish_early_learn(name):
    serial_pipeline(team(PettingZooEnv, name, 512, dict(parallel_env=Relay), learn=dict(learning_rate=0.01)))
    assert result()["eval_value"] == 6


class Strict(Relay):
    """Its agents see one number, and have several choices under a mask, or a hybrid action."""

    def __init__(self, hybrid):
        both = spaces.Dict(side=spaces.Discrete(3, start=-1), size=spaces.Box(2, 3, (1,)))
        self.hybrid, self.space = hybrid, both if hybrid else spaces.MultiDiscrete([3, 2])
        self.observation_space, self.action_space = lambda _: spaces.Box(0, 1, ()), lambda _: self.space

    def reset(self, seed=None, options=None):
        self.agents, info = list(self.possible_agents), {} if self.hybrid else {"action_mask": ([0, 0, 1], [0, 1])}
        return dict.fromkeys(self.agents, np.float32(0.5)), dict.fromkeys(self.agents, info)

    def step(self, actions):
        assert all(own in self.space and (self.hybrid or own.tolist() == [2, 1]) for own in actions.values())
        infos = {"early": {"profit": 1}, "late": {"profit": 2}}
        return self.reset()[0], {}, dict.fromkeys(self.agents, True), {}, infos


@pytest.mark.parametrize("hybrid", [False, True])
def test_the_adapter_passes_on_masks_of_several_heads_hybrid_actions_and_infos(hybrid):
    keys = dict(parallel_env=Strict, arguments=dict(hybrid=hybrid), manager=dict(info_keys=["profit"]))
    serial_pipeline(team(PettingZooEnv, "ppo", 128, keys))
    assert metrics()[-1]["info/profit"] == 1.5


def test_the_order_of_a_dicts_agents_is_announced(capsys):
    serial_pipeline(team(Lift, "ppo", 128) | dict(log_level="info"))
    assert "Its rows are, in this order: left, right." in capsys.readouterr().out


def test_a_petting_zoo_env_given_bare_is_shown_the_adapter():
    with pytest.raises(EnvError, match="type='petting_zoo'"):
        serial_pipeline(team(Relay, "ppo", 100))


@slow
@pytest.mark.parametrize(
    ("game", "name"),
    [("simple_spread_v4", "qmix"), ("simple_spread_v4", "sac"), ("simple_speaker_listener_v4", "ddpg")],
)
def test_real_mpe_envs_train(game, name):
    keys = dict(parallel_env=f"mpe2.{game}", arguments=dict(continuous_actions=name != "qmix"))
    serial_pipeline(team(PettingZooEnv, name, 200, keys, compile=False))
    assert result()["train_iter"] > 0 and metrics()[-1]["eval/length_mean"] == 25


@slow
def test_the_adapter_gives_simple_spreads_own_numbers():
    from mpe2 import simple_spread_v4

    ours, theirs = PettingZooEnv(dict(parallel_env=simple_spread_v4)), simple_spread_v4.parallel_env()
    ours.seed(3)
    ours.reset()
    theirs.reset(seed=3)
    for action in np.random.default_rng(0).integers(5, size=(25, 3)):
        step, (obs, rewards, *_) = ours.step(action), theirs.step(dict(zip(theirs.agents, action)))
        assert np.array_equal(step.obs["agent_state"], list(obs.values()))
        assert np.array_equal(step.obs["global_state"], theirs.state())
        assert np.allclose(step.reward, list(rewards.values()))
    assert step.done and step.info["TimeLimit.truncated"]

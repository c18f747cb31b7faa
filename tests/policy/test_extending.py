"""What a new algorithm builds on."""

import copy
import re

import numpy as np
import pytest
import torch
from torch import nn

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError, compile_config
from ding_lite.config.nesting import merged
from ding_lite.entry import parallel_pipeline
from ding_lite.policy import Policy, PolicyConfig, PPOPolicy, create_policy
from ding_lite.utils import POLICY_REGISTRY
from ding_lite.worker import Collector, Learner
from tests.envs.managers import launched
from tests.parallel.starting import fork_roles
from tests.policy.algorithms import quick
from tests.running import ROOT, checkpoint, config, metrics, result, same
from tests.toy_envs import Aim, Guess


@pytest.fixture(autouse=True)
def with_a_registry_of_its_own(monkeypatch):
    monkeypatch.setattr(POLICY_REGISTRY, "_entries", dict(POLICY_REGISTRY._entries))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "family", "env"), [("ppo_reward", "ppo", Guess), ("mean_sac", "sac", Aim)])
def test_the_algorithms_in_the_docs_learn_resume_run_in_parallel_and_export(name, family, env, monkeypatch):
    fork_roles(monkeypatch)
    (source,) = (
        block.partition("\npolicy = ")[0]
        for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/new-algorithm.md").read_text(), re.S)
        if f'register("{name}")' in block
    )
    exec(source, {"__name__": "example"})
    cfg = config(env, family, 1200, policy_keys=quick(family), env_keys=dict(n_evaluator_episode=20))
    serial_pipeline(cfg | dict(exp_name="plain"))
    serial_pipeline(cfg := merged(cfg, dict(policy=dict(type=name))))
    before = checkpoint()["policy"]
    assert not same({key: before[key] for key in checkpoint("plain")["policy"]}, checkpoint("plain")["policy"])
    serial_pipeline(cfg, resume=True)
    assert same(before, checkpoint()["policy"])
    learners = 2 if family == "ppo" else 1  # sac makes too many updates for two to share in a test
    parallel_pipeline(cfg | dict(parallel=dict(collectors=1, learners=learners)), resume=True, max_env_step=3200)
    assert result()["eval_value"] > 4.3 and load_policy("run").export("policy.onnx")
    errors = [line["train/reward_error"] for line in metrics() if "train/reward_error" in line]
    assert family == "sac" or errors[-1] < errors[0] / 2


class RewardWeighted(Policy):
    """Imitates its own rewarded choices."""

    action_kinds = ("discrete",)

    def build(self, model):
        encoder = self.trunk.for_actor([16])
        self.network = self.placed(nn.Sequential(encoder, nn.Linear(encoder.width, self.outputs.choices)))
        self.optimiser = self.adam(self.network.parameters(), 0.03)

    def greedy(self, obs, state):
        return self.outputs.distribution(self.network(obs), obs).mode()

    def explore(self, obs, state):
        return self.outputs.random(self.rng, obs)

    def update(self, batch):
        log_prob = self.outputs.distribution(self.network(batch.obs), batch.obs).log_prob(batch.action)
        loss = -(batch.reward * log_prob).mean()
        return self.optimiser.step(loss, loss=loss)


def test_the_plain_base_is_enough_for_an_algorithm():
    POLICY_REGISTRY.register("reward_weighted", RewardWeighted)
    serial_pipeline(config(Guess, "reward_weighted", 2000, env_keys=dict(masked=True)))
    assert result()["eval_value"] == 5 and result()["train_iter"] >= 2000 // 64


def test_a_layer_that_no_optimiser_has_is_pointed_out_and_reaches_the_collectors():
    @POLICY_REGISTRY.register("forgetful")
    class Forgetful(PPOPolicy):
        def build(self, model):
            super().build(model)
            self.critic = nn.Linear(1, 1)

    with launched("base", [Guess]) as manager, pytest.warns(UserWarning, match="stay as they are: critic.weight"):
        assert "critic.weight" in create_policy(dict(type="forgetful"), manager).acting_state()


@pytest.mark.parametrize(("name", "env", "sent"), [("dqn", Guess, "q"), ("sac", Aim, "actor"), ("td3", Aim, "actor")])
def test_collectors_are_not_sent_critics_or_targets(name, env, sent):
    with launched("base", [env]) as manager:
        parts = {key.partition(".")[0] for key in create_policy(dict(type=name), manager).acting_state()}
    assert parts - {"temperature"} == {"inputs", sent}


class Contrary(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(()))

    def forward(self, rollout):
        self.rows += len(rollout)
        return -rollout.reward


@pytest.mark.parametrize("family", ["ppo", "dqn"])
def test_a_reward_module_changes_what_is_learnt_but_not_the_scores_and_is_checkpointed(family):
    @POLICY_REGISTRY.register("contrary")
    class Losing(POLICY_REGISTRY.get(family)):
        def build(self, model):
            super().build(model)
            self.reward_module = Contrary()

    cfg = merged(config(Guess, family, 600), dict(policy=dict(type="contrary")))
    serial_pipeline(cfg)
    policy = serial_pipeline(cfg, resume=True, max_env_step=1500)._policy
    assert result()["eval_value"] == 0 < metrics()[-1]["collect/return_mean"] and policy.reward_module.rows == 1500
    assert "reward_module.rows" not in policy.acting_state()


def test_making_a_policy_as_di_engine_does_says_what_to_do():
    with pytest.raises(ConfigError, match="call create_policy"):
        PPOPolicy(dict(cuda=False), nn.Linear(4, 2))


def test_a_copy_of_a_policy_learns_by_itself(with_compiling):
    with launched("base", [Guess] * 4) as manager:
        policy = create_policy(dict(type="ppo"), manager)
        twin, before = copy.deepcopy(policy), copy.deepcopy(policy.state_dict())
        learner = Learner(twin, manager)
        learner.store(Collector(manager, twin).collect(64))
        learner.learn()
    assert same(before, policy.state_dict()) and not np.array_equal(twin.optimiser.flat, policy.optimiser.flat)


def test_a_discount_factor_in_a_subclasss_config_is_obeyed():
    class Config(PolicyConfig):
        discount_factor: float = 0.5

    POLICY_REGISTRY.register("short_sighted", type("ShortSighted", (RewardWeighted,), dict(Config=Config)))
    with launched("base", [Guess]) as manager:
        policy = create_policy(dict(type="short_sighted"), manager)
        assert {*next(policy.minibatches(Collector(manager, policy).collect(20))).discount.tolist()} == {0, 0.5}


def test_weights_that_are_trained_but_would_not_be_saved_are_refused():
    @POLICY_REGISTRY.register("listed")
    class Listed(PPOPolicy):
        def build(self, model):
            super().build(model)
            self.heads = [self.optimiser.add(nn.Linear(1, 1))]

    with launched("base", [Guess]) as manager, pytest.raises(ConfigError, match=r"nn\.ModuleList"):
        create_policy(dict(type="listed"), manager)


def test_a_subclass_has_the_di_engine_keys_and_defaults_of_its_base():
    POLICY_REGISTRY.register("mine", type("Mine", (PPOPolicy,), {}))
    main = dict(env={}, policy=dict(on_policy=True, learn=dict(grad_clip_type="clip_norm")))
    pairs = ((main, dict(env=dict(type="cartpole"), policy=dict(type=name))) for name in ("ppo", "mine"))
    ours, mine = (compile_config(pair).policy for pair in pairs)
    assert mine == ours | dict(type="mine") and mine.learn.learning_rate == 3e-4


def test_terms_and_metrics_of_any_shape_and_kind_are_logged_and_extra_observations_are_prepared():
    @POLICY_REGISTRY.register("talkative")
    class Talkative(PPOPolicy):
        def extra_columns(self, rollout):
            return {"same": rollout.obs}

        def loss(self, batch, now):
            assert torch.equal(batch.extra["same"]["obs"], batch.obs["obs"])
            total, terms = super().loss(batch, now)
            return total, terms | dict(values=now.value, half=0.5, rows=torch.tensor(len(now.value)))

        def update(self, batch):
            return super().update(batch) | {"lazy": lambda: torch.tensor([1, 3])}

    serial_pipeline(merged(config(Guess, "ppo", 356), dict(policy=dict(type="talkative"))))
    assert [metrics()[-1][f"train/{name}"] for name in ("half", "lazy")] == [0.5, 2]
    assert 50 < metrics()[-1]["train/rows"] < 64


def test_an_algorithms_plain_numbers_and_arrays_are_resumed():
    @POLICY_REGISTRY.register("counting")
    class Counting(RewardWeighted):
        def build(self, model):
            super().build(model)
            self.updates, self.counts, self.weight = 0, np.zeros(2, int), torch.ones(())

        def finish_update(self, batch, metrics):
            self.updates += 1
            self.counts += [1, 2]
            self.weight += 1

    serial_pipeline(config(Guess, "counting", 200))
    policy = serial_pipeline(config(Guess, "counting", 400), resume=True)._policy
    count = policy.clock.train_iter
    assert (policy.updates, policy.counts.tolist(), policy.weight) == (count, [count, 2 * count], count + 1)


@pytest.mark.parametrize(
    ("name", "keys", "able"),
    [
        ("dqn", dict(model=dict(lstm_type="gru")), "r2d2"),
        ("ppo", dict(nstep=3), "dqn"),
        ("ppo", dict(other=dict(replay_buffer=dict(her={}))), "sac"),
    ],
)
def test_an_option_of_other_algorithms_is_refused_with_their_names(name, keys, able):
    with pytest.raises(ConfigError, match=f"These algorithms can: .*{able}"):
        compile_config(config(policy=name, policy_keys=keys))


def test_an_interval_for_the_target_is_pointed_out_where_polyak_averaging_overrides_it(capsys):
    learn = dict(target_update_theta=1.0, target_update_freq=2500)
    serial_pipeline(config(Guess, steps=120, policy_keys=dict(learn=learn)))
    assert "target_update_freq is not used" in capsys.readouterr().err

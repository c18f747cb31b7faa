"""`encoder=`, and the options of the built-in layers, mean the same in every algorithm."""

import copy

import numpy as np
import pytest
from torch import nn

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError, compile_config
from ding_lite.config.nesting import merged
from ding_lite.entry import collect_demo_data, eval, parallel_pipeline
from ding_lite.utils import CheckpointError
from tests.offline.test_offline import at_random, offline
from tests.parallel.starting import fork_roles
from tests.policy.algorithms import ALL, CONTINUOUS_ONLY, FAMILIES, OFFLINE, quick, slow_except
from tests.policy.test_deploying import LAST
from tests.running import checkpoint, config, result
from tests.teams.games import Seats
from tests.toy_envs import Aim, Guess

slow = pytest.mark.slow
EVERY = slow_except(["dqn", "ppo", "sac"], [*ALL, *OFFLINE, "qmix"])
REGULARISED = dict(model=dict(norm_type="BN", dropout=0.05, residual=True, encoder_hidden_size_list=[32, 32]))


def case(name, steps=132, **keys):
    """An env that suits the algorithm, and a short run on it."""
    env = Seats if name == "qmix" else Aim if name in [*CONTINUOUS_ONLY, "td3_bc"] else Guess
    if name in OFFLINE:
        np.savez("data.npz", **at_random(env(), 200))
        return env, offline(env, name, 10, **keys)
    return env, config(env, name, steps, policy_keys=merged(quick(name), keys))


def observations(env):
    return [env().reset() if env is Seats else env().reset(seed=seed)[0] for seed in range(9)]


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 7)

    def forward(self, obs):
        return self.layer((obs["agent_state"] if isinstance(obs, dict) else obs).expand(-1, 3)).tanh()


@pytest.mark.parametrize(
    "name", slow_except(["dqn", "ppo", "sac"], [*FAMILIES, "discrete_sac", "xqc", "bc", "iql", "qmix"])
)
def test_an_encoder_is_trained_in_place_under_our_heads_and_resumes_reloads_and_evaluates(name):
    (env, cfg), encoder = case(name, compile=False), Features()
    first = copy.deepcopy(encoder)
    policy, obs = serial_pipeline(cfg, encoder=encoder), observations(env)
    assert 0 < (encoder.layer.weight - first.layer.weight).abs().max() < 0.2, "trained, and not initialised anew"
    assert np.array_equal(load_policy("run", encoder=Features()).predict(obs), policy.predict(obs))
    assert eval(cfg, load_path=LAST, encoder=Features()) == result()["eval_value"]
    more = dict(max_train_iter=20) if name in OFFLINE else dict(max_env_step=result()["env_step"] + 100)
    before = result()["train_iter"]
    serial_pipeline(cfg, resume=True, encoder=Features(), **more)
    assert result()["train_iter"] > before


@pytest.mark.parametrize(("shared", "copies"), [(None, 2), (True, 1)])
def test_ppos_critic_gets_a_copy_of_the_encoder_unless_it_is_shared(shared, copies):
    serial_pipeline(case("ppo", model=dict(share_encoder=shared))[1], encoder=Features())
    weights = [value for name, value in checkpoint()["policy"].items() if name.endswith("layer.weight")]
    assert len({weight.sum().item() for weight in weights}) == len(weights) == copies


def test_a_misused_encoder_is_explained(capsys):
    cfg = case("dqn", model=dict(encoder_hidden_size_list=[5], dropout=0.1))[1]
    with pytest.raises(ConfigError, match="model= or encoder=, not both"):
        serial_pipeline(cfg, model=Features(), encoder=Features())
    with pytest.raises(ConfigError, match=r"encoder \(Flatten\).* returned \(9,\).* features of shape \(3, any\)"):
        serial_pipeline(cfg, encoder=nn.Flatten(0))
    serial_pipeline(cfg, encoder=Features())
    said = capsys.readouterr().err
    assert "encoder= takes the place of" in said and "policy.model.dropout changes nothing" in said
    for wrong in {}, dict(model=Features()):
        with pytest.raises(CheckpointError, match=r"load_policy\(path, encoder=Features"):
            load_policy("run", **wrong)


@slow
def test_an_encoder_trains_in_parallel_records_and_exports(monkeypatch):
    fork_roles(monkeypatch)
    cfg = case("ppo", 2000)[1] | dict(parallel=dict(collectors=1, learners=2))
    assert "action" in parallel_pipeline(cfg, encoder=Features()).export("policy.onnx")
    assert result()["eval_value"] == 5
    path = collect_demo_data(cfg, 0, 50, "demos.npz", state_dict_path="run", encoder=Features())
    assert np.load(path)["reward"].all()


@pytest.mark.parametrize("name", EVERY)
def test_batch_norm_and_dropout_act_only_in_the_passes_that_are_learnt_from(name):
    env, cfg = case(name, compile=name in ("dqn", "td3"), **REGULARISED)
    policy, obs = serial_pipeline(cfg), observations(env)
    counts = {key: int(value) for key, value in checkpoint()["policy"].items() if key.endswith("num_batches_tracked")}
    online = {count for key, count in counts.items() if not key.startswith("target.")}
    delay = dict(td3=2, td3_bc=2, xqc=2).get(name, 1)
    assert online == {policy.train_iter, -(-policy.train_iter // delay)}
    together, one_by_one = load_policy(LAST).predict(obs), [load_policy(LAST).predict(one) for one in obs[:2]]
    assert np.array_equal(together, policy.predict(obs)) and np.allclose(together[:2], one_by_one, atol=1e-4)


@slow
@pytest.mark.parametrize(("name", "norm"), [("dqn", "BN"), ("r2d2", "LN"), ("ppo", "BN"), ("sac", "LN"), ("td3", "BN")])
def test_it_learns_with_a_norm_dropout_residual_layers_and_weight_decay(name, norm):
    keys = merged(REGULARISED, dict(model=dict(norm_type=norm), learn=dict(weight_decay=0.01)))
    if norm == "BN" and name in CONTINUOUS_ONLY:  # a batch-normed critic bootstraps poorly, as docs/networks.md warns
        keys["learn"]["discount_factor"] = 0.5
    env, cfg = case(name, 2400, **keys)
    serial_pipeline(merged(cfg, dict(env=dict(n_evaluator_episode=20))))
    assert result()["eval_value"] >= (4.3 if env is Aim else 5)


@slow
@pytest.mark.parametrize("norm", ["LN", "BN"])
def test_a_cnn_with_a_norm_learns_and_exports(norm):
    cfg = config(Guess, "dqn", 1500, env_keys=dict(view="image"), policy_keys=dict(model=dict(norm_type=norm)))
    assert serial_pipeline(cfg).export("policy.onnx") and result()["eval_value"] == 5


def test_options_that_cannot_act_are_pointed_out(capsys):
    serial_pipeline(case("dqn", model=dict(residual=True, encoder_hidden_size_list=[8, 4]))[1])
    assert "residual changes nothing, because this network has no built-in hidden layer as" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="batch_size of at least 4"):
        serial_pipeline(case("dqn", model=dict(norm_type="BN"), learn=dict(batch_size=1))[1])


@pytest.mark.parametrize(("given", "meant"), [(0.25, 0.25), (None, 0)])
def test_di_engines_keys_for_these_are_translated(given, meant):
    policy = dict(model=dict(norm_type="LN", dropout=given), learn=dict(weight_decay=given, optimizer="AdamW"))
    main = dict(env={}, policy=policy | dict(collect=dict(data_path="data.npz")))
    policy = compile_config((main, dict(env=dict(type="cartpole"), policy=dict(type="bc")))).policy
    assert (policy.model.norm_type, policy.model.dropout, policy.learn.weight_decay) == ("LN", meant, meant)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_an_encoder_whose_weight_is_computed_can_be_copied_for_the_critics():
    assert serial_pipeline(case("sac")[1], encoder=nn.utils.weight_norm(nn.Linear(1, 8))).train_iter > 0


def test_batch_norm_takes_a_single_row_and_dropout_can_be_added_to_trained_weights():
    cfg = config(Guess, "a2c", 3, env_keys=dict(collector_env_num=1))
    cfg = merged(cfg, dict(policy=dict(model=dict(norm_type="BN"), collect=dict(n_sample=1))))
    assert serial_pipeline(cfg).train_iter == 3
    more = dict(model=dict(dropout=0.1), learn=dict(learner=dict(hook=dict(load_ckpt_before_run="run"))))
    assert serial_pipeline(merged(cfg, dict(exp_name="tuned", policy=more))).train_iter == 3

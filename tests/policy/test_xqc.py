import numpy as np
import pytest
import torch
from torch import nn

from ding_lite import serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.config.nesting import merged
from ding_lite.policy import create_policy
from ding_lite.policy.batches import Batch
from ding_lite.rl_utils.losses import least_by_mean
from tests.envs.managers import launched
from tests.policy.algorithms import quick, small_keys
from tests.running import config
from tests.toy_envs import Aim


def xqc(**keys):
    with launched("base", [Aim]) as manager:
        return create_policy(merged(small_keys("xqc") | dict(compile=False), keys), manager)


def batch_of(obs, next_obs, reward, discount):
    now, later = ({"obs": torch.tensor(values)[:, None]} for values in (obs, next_obs))
    return Batch(now, {"control": torch.zeros(len(obs), 1)}, torch.tensor(reward), torch.tensor(discount), later)


def test_each_row_takes_the_distribution_of_the_critic_that_expects_less():
    probability = torch.tensor([[[0.5, 0.5], [1.0, 0.0]], [[0.75, 0.25], [0.0, 1.0]]])
    assert least_by_mean(probability, torch.tensor([-1.0, 1.0])).tolist() == [[0.75, 0.25], [1.0, 0.0]]
    assert least_by_mean(probability[:1], torch.tensor([-1.0, 1.0])).tolist() == [[0.5, 0.5], [1.0, 0.0]]


def test_the_critics_loss_is_the_cross_entropy_to_the_projected_soft_target(monkeypatch):
    """On atoms -1, 0, 1, the lower target critic says ½, ½, 0. With α·log π = ½, r = ½ and γ = ½, those atoms move to
    -¼ and ¼, which project to ⅛, ¾, ⅛. After an ending, all the mass is at r, which projects to 0, ½, ½."""
    policy = xqc(model=dict(n_atom=3, v_min=-1, v_max=1), learn=dict(alpha=0.25))
    online, lagging = [[0.25, 0.5, 0.25], [0.5, 0.25, 0.25]], [[1e-9, 0.5, 0.5], [0.5, 0.5, 1e-9]]
    for network, chances in (policy.critic.network, online), (policy.critic.target.network, lagging):
        for member, each in zip(network.members, chances):
            member.layers[-1].weight.data.zero_()
            member.layers[-1].bias.data.copy_(torch.tensor(each).log())
    monkeypatch.setattr(policy, "sample", lambda *_: (torch.zeros(2, 1), torch.full((2,), 2.0)))
    policy.clock.train_iter = 1  # the actor's step is not due
    metrics = policy.step(batch_of([0.0, 1.0], [2.0, 3.0], [0.5, 0.5], [0.5, 0.0]))
    in_bits = [(1.25 + 1.875), (1.5 + 2.0)]
    assert metrics["target_q"].tolist() == pytest.approx([0, 0.5], abs=1e-6)
    assert (metrics["priority"] / np.log(2)).tolist() == pytest.approx(in_bits)
    assert metrics["critic_loss"].item() / np.log(2) == pytest.approx(np.mean(in_bits))


def test_now_and_next_are_one_batch_in_both_critics_and_the_actors_step_uses_running_statistics():
    policy, passes = xqc(), []
    for name, network in dict(online=policy.critic.network, target=policy.critic.target.network).items():
        norm = network.members[0].activations[0][0]
        norm.register_forward_hook(lambda layer, x, _, name=name: passes.append((name, len(x[0]), layer.training)))
    policy.step(batch_of([0.0, 1.0, 2.0], [2.0, 3.0, 4.0], [0.0] * 3, [0.9] * 3))
    assert passes == [("target", 6, True), ("online", 6, True), ("online", 3, False)]


def test_every_unit_keeps_weights_of_length_one_while_they_change():
    policy = xqc(learn=dict(learning_rate_q=0.1, learning_rate_policy=0.1))
    parts = nn.ModuleList([policy.critic.network.members, policy.actor.mlp])
    weights = [layer.weight for layer in parts.modules() if isinstance(layer, nn.Linear)]
    before = [weight.clone() for weight in weights]
    policy.step(batch_of([0.0, 1.0, 2.0], [2.0, 3.0, 4.0], [1.0, 0.0, -1.0], [0.9] * 3))
    assert len(weights) == 12 and not any(map(torch.allclose, weights, before))
    assert torch.cat([weight.norm(dim=1) for weight in weights + before]).sub(1).abs().max() < 1e-5


def test_returns_that_clip_returns_cuts_off_are_pointed_out(capsys):
    keys = dict(reward_norm=False, compile=False, clip_returns=True, model=dict(v_min=-0.1, v_max=0.1))
    serial_pipeline(config(Aim, "xqc", 120, policy_keys=merged(quick("xqc"), keys)))
    assert "Some returns lie outside policy.model.v_min to v_max (-0.1 to 0.1)" in capsys.readouterr().err


@pytest.mark.parametrize("keys", [dict(model=dict(norm_type="LN")), dict(learn=dict(weight_decay=0.1))])
def test_options_that_its_recipe_rules_out_are_refused(keys):
    with pytest.raises(ConfigError, match=r"policy\.(model\.norm_type|learn\.weight_decay) is"):
        xqc(**keys)

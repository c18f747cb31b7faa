"""The user's own network is trained as plain torch would train it."""

import copy

import pytest
import torch
from torch import nn

from ding_lite import Callback, serial_pipeline
from ding_lite.engine.optimiser import Optimiser
from ding_lite.engine.target import Target
from ding_lite.entry import eval, parallel_pipeline
from ding_lite.utils import ConfigError, TrainingError
from tests.parallel.starting import fork_roles
from tests.policy.algorithms import ALL, CONTINUOUS_ONLY, quick, slow_except
from tests.running import checkpoint, config, result, same


def train(model, name="dqn", steps=132, **arguments):
    env = "Pendulum-v1" if name in CONTINUOUS_ONLY else "CartPole-v1"
    keys = quick(name) | dict(eval=dict(evaluator=dict(max_episode_steps=5)))
    return serial_pipeline(config(env, name, steps, log_level="error", policy_keys=keys), model=model, **arguments)


def encoder(width=4):
    return nn.Sequential(nn.Linear(width, 8), nn.BatchNorm1d(8), nn.Tanh())


@pytest.mark.parametrize("whole_in_eval", [False, True])
@pytest.mark.usefixtures("with_compiling")
def test_a_frozen_encoder_in_eval_mode_never_changes_while_the_rest_is_in_training_mode(whole_in_eval):
    model = nn.Sequential(encoder().requires_grad_(False).eval(), encoder(8), nn.Linear(8, 2))
    before = copy.deepcopy(model)
    for _ in range(2):  # a run leaves the whole in eval mode
        train(model.eval() if whole_in_eval else model)
    assert same(model[0].state_dict(), before[0].state_dict()) and model[1][1].num_batches_tracked > 0


def test_a_part_that_the_user_put_in_eval_mode_stays_so_in_the_critics_copy_too():
    model = encoder(3)
    model[1].eval()
    train(model, "sac")
    counts = [own for name, own in checkpoint()["policy"].items() if name.endswith("num_batches_tracked")]
    assert counts == [0, 0, 0]


class MaxNorm(nn.Linear):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 100.0)
        return super().forward(x)


def test_a_layer_that_rebinds_its_weight_learns_exactly_as_one_that_does_not():
    states = []
    for kind in nn.Linear, MaxNorm:
        torch.manual_seed(0)
        keys = dict(compile=False, learn=dict(target_update_freq=5))  # or only the stock layer would be replayed
        run = serial_pipeline(
            config(steps=200, policy_keys=keys), model=nn.Sequential(kind(4, 8), nn.Linear(8, 2))
        ).run_dir
        states.append(checkpoint(run)["policy"])
    assert same(*states)


@pytest.mark.slow
def test_the_evaluator_of_a_parallel_run_gets_a_rebound_weight(monkeypatch):
    fork_roles(monkeypatch)
    cfg = config(steps=3000, policy_keys=dict(learn=dict(learning_rate=0.01)))
    parallel_pipeline(cfg, model=MaxNorm(4, 2))
    assert eval(cfg, model=MaxNorm(4, 2), load_path="run/ckpt/ckpt_last.pth.tar") == result()["eval_value"]


def test_freezing_and_unfreezing_follow_torchs_adam_across_a_checkpoint():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(3, 4).requires_grad_(False), nn.Linear(4, 4), nn.Linear(4, 1))
    theirs = copy.deepcopy(ours)
    optimiser, reference = Optimiser(ours.parameters(), 0.01, None), torch.optim.Adam(theirs.parameters(), 0.01)
    target = Target(ours)
    for step, x in enumerate(torch.randn(40, 16, 3)):
        for network in ours, theirs:
            network[0].requires_grad_(step >= 10), network[1].requires_grad_(step < 20)
        if step == 30:
            state, optimiser = optimiser.state_dict(), Optimiser(ours.parameters(), 0.01, None)
            optimiser.load_state_dict(state)
        optimiser.step((ours(x) - 1).square().mean())
        reference.zero_grad()
        (theirs(x) - 1).square().mean().backward()
        reference.step()
    target.follow()
    for own in ours, target.network:
        assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(own.parameters(), theirs.parameters()))


def test_an_encoder_that_a_callback_unfreezes_learns_in_actor_and_critics_and_resumes(with_compiling):
    class Thaw(Callback):
        def after_update(self, run, metrics):
            model.requires_grad_(run.train_iter >= 10)

    model = nn.Linear(3, 8).requires_grad_(False)
    first = model.weight.clone()
    train(model, "sac", callbacks=[Thaw()])
    before = result()["train_iter"]
    weights = [own for name, own in checkpoint()["policy"].items() if name.endswith("model.weight")]
    assert len(weights) == 3 and not any(torch.equal(own, first) for own in weights)
    model = nn.Linear(3, 8).requires_grad_(False)
    train(model, "sac", 160, callbacks=[Thaw()], resume=True)
    assert result()["train_iter"] > before


def test_a_tensor_that_a_network_keeps_from_acting_can_be_learnt_with():
    class Caching(nn.Linear):
        def forward(self, x):
            if len(x) != 3 and not hasattr(self, "table"):  # after the trial
                self.table = torch.ones(2)
            return super().forward(x) * getattr(self, "table", 1)

    assert train(Caching(4, 2)).train_iter > 0


@pytest.mark.parametrize(
    "forward, words",
    [
        (lambda layer, x: layer(x.log()), r"model \(Own\) returned nan for this observation: obs \[.*standardised"),
        (lambda layer, x: (layer(x) * 0).sqrt(), "no finite slope"),
    ],
)
def test_a_nan_that_the_network_makes_is_not_blamed_on_the_learning_rate(forward, words):
    own = type("Own", (nn.Linear,), dict(forward=lambda self, x: forward(lambda x: nn.Linear.forward(self, x), x)))
    with pytest.raises(TrainingError, match=words) as caught:
        train(own(4, 2))
    assert "learning rate" not in str(caught.value)


def test_a_float64_network_is_refused_by_its_dtype():
    with pytest.raises(ConfigError, match=r"weight is torch.float64.*model\.float\(\)"):
        train(nn.Linear(4, 2).double())


@pytest.mark.parametrize("name", slow_except(["dqn", "ppo", "sac"], ALL))
def test_torchs_default_dtype_may_be_float64(name, with_compiling):
    torch.set_default_dtype(torch.float64)
    try:
        assert train(None, name).train_iter > 0 and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)

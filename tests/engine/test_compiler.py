"""What is replayed and what is not, and that no change to a network goes unseen."""

import copy
import multiprocessing
import subprocess
import sys
from functools import cache, partial, wraps
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from ding_lite import Callback, serial_pipeline
from ding_lite.engine import lowering, recording
from ding_lite.engine.compiler import Compiler
from ding_lite.engine.threads import Threads
from ding_lite.engine.watch import Watch, obstacle_in
from ding_lite.policy import create_policy
from ding_lite.utils.errors import DivergenceError
from ding_lite.utils.notices import DingLiteWarning
from ding_lite.worker import Collector, Learner
from tests.envs.managers import launched
from tests.running import ENVIRON, checkpoint, config, same
from tests.toy_envs import Guess

KEYS = dict(type="dqn", random_collect_size=0, learn=dict(batch_size=16, update_per_collect=4))


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Counting(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * (1 + self.calls % 3)


class ThroughNumPy(nn.Linear):
    def forward(self, x):
        return super().forward(torch.from_numpy(np.tanh(x.numpy())))


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (2 if x[0, 0] > 0 else 1)


class Sorting(nn.Linear):
    def forward(self, x):
        return super().forward(x).sort(1).values


class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x + torch.randn_like(x))


class Gain:
    """An activation that is no module."""

    def __init__(self):
        self.size = 1.0

    def __call__(self, x):
        return x.tanh() * self.size


class Tuned(nn.Linear):
    def __init__(self):
        super().__init__(3, 8)
        self.gains, self.settings, self.shift = [1.0], SimpleNamespace(gain=1.0), torch.zeros(())

    def forward(self, x):
        return super().forward(x) * self.gains[0] * self.settings.gain + self.shift


def attention_with(activation):
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, activation=activation, batch_first=True)
    return nn.Sequential(nn.Linear(3, 8), nn.Unflatten(1, (2, 4)), layer, nn.Flatten())


def stock_layers():
    attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.1, batch_first=True)
    return nn.Sequential(nn.Linear(3, 12), nn.Unflatten(1, (3, 4)), attention, nn.Flatten(), nn.Dropout(0.1))


def learnt(make_encoder, compile, between_rounds=lambda policy, encoder: None):
    """The policy after three rounds on the same data."""
    torch.manual_seed(0)
    with launched("base", [Guess] * 4) as manager:
        policy = create_policy(KEYS | dict(compile=compile), manager, encoder=(encoder := make_encoder()))
        policy.optimiser._eps = 1e-4  # or Adam would make whole steps of a gradient that is 0 but for rounding
        collector, learner = Collector(manager, policy), Learner(policy, manager)
        for round_ in range(3):
            if round_ == 2:
                between_rounds(policy, encoder)
            learner.store(collector.collect(32, random=True))
            learner.learn()
    return policy


@cache
def eagerly(make_encoder, **options):
    return learnt(make_encoder, False, **options)


def assert_as_if_eager(make_encoder, compile, **options):
    policy, eager = learnt(make_encoder, compile, **options), eagerly(make_encoder, **options)
    torch.testing.assert_close(dict(policy.named_parameters()), dict(eager.named_parameters()), rtol=0, atol=2e-5)
    return policy.compiler.obstacles.get("updates")


def test_stock_layers_with_attention_and_dropout_are_replayed_unasked():
    assert assert_as_if_eager(stock_layers, None) is None
    policy, obs = learnt(stock_layers, None), {"obs": np.float32(np.random.default_rng(0).normal(1000, 50, (99, 3)))}
    assert (policy.act(obs, None)["choice"] == policy.infer_eagerly(type(policy).greedy, obs, None)["choice"]).all()
    assert policy.compiler.obstacles == {}


def test_the_users_own_forward_is_replayed_only_when_they_ask():
    assert "Doubling.forward" in assert_as_if_eager(lambda: Doubling(3, 8), None)
    assert assert_as_if_eager(lambda: Doubling(3, 8), True) is None


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (Counting, "attribute"),
        (ThroughNumPy, "same operations"),
        (Sorting, "sort"),
        (Noisy, "noise"),
        (Branching, "same"),
    ],
)
def test_code_that_cannot_be_replayed_runs_eagerly_with_a_warning_even_when_asked(layer, reason):
    with pytest.warns(DingLiteWarning, match=f"Updates .*in eager torch, because .*{reason}"):
        assert_as_if_eager(lambda: layer(3, 8), True)


def test_a_branch_that_goes_the_other_way_later_is_taken_eagerly():
    x, total = torch.ones(2), torch.zeros(())
    replayed = recording.Recording(lambda: {"total": total.add_(1 if x.sum() > 0 else -10).clone()}, [x])
    totals = [float(replayed(1)["total"]) for sign in (1, 1, 1, -1, 1) if x.fill_(sign).any()]
    assert (totals, replayed.obstacle) == ([1, 2, 3, -7, -6], None)


@pytest.mark.parametrize("name", ["threshold_backward", "sum", "lerp", "addcmul"])
def test_a_wrong_lowering_is_caught_and_leaves_no_trace(name, monkeypatch):
    right = lowering.LOWERINGS[name]
    monkeypatch.setitem(lowering.LOWERINGS, name, wraps(right)(lambda *args, **kwargs: right(*args, **kwargs) * 1.2))
    assert assert_as_if_eager(stock_layers, None) == "its compiled form gave other numbers than torch"


CHANGES = {
    "a hook": lambda policy, encoder: policy.q.head.register_forward_hook(lambda module, inputs, output: 2 * output),
    "a gradient's hook": lambda policy, encoder: encoder[0].weight.register_hook(lambda gradient: -gradient),
    "a swapped layer": lambda policy, encoder: policy.q.encoder.model.__setitem__(1, nn.Sigmoid()),
    "an option": lambda policy, encoder: setattr(encoder[2], "p", 0.5),
    "a new forward": lambda policy, encoder: setattr(encoder[1], "forward", torch.sin),
    "freezing": lambda policy, encoder: encoder.requires_grad_(False),
    "moved weights": lambda policy, encoder: setattr(encoder[0].weight, "data", encoder[0].weight.data * 2),
    "loaded weights": lambda policy, encoder: policy.target.network.load_state_dict(policy.q.state_dict()),
}


def changeable():
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(0.1))


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_the_recording_is_obeyed(change):
    obstacle = assert_as_if_eager(changeable, None, between_rounds=CHANGES[change])
    assert (obstacle is not None) == ("hook" in change)
    assert not same(eagerly(changeable).state_dict(), eagerly(changeable, between_rounds=CHANGES[change]).state_dict())


@pytest.mark.parametrize("compile", [None, True])
def test_a_change_to_a_callable_object_in_a_stock_layer_is_obeyed(compile):
    def change(policy, encoder):
        encoder[2].activation.size = 5.0

    obstacle = assert_as_if_eager(lambda: attention_with(Gain()), compile, between_rounds=change)
    assert obstacle is None if compile else "TransformerEncoderLayer.activation" in obstacle


class Scaling(torch.Tensor):
    """A subclass may redefine any operation."""


def with_buffer(tensor):
    (layer := nn.BatchNorm1d(2)).running_mean = tensor
    return layer


UNTRUSTED = {
    "a partial": (lambda: attention_with(partial(Gain.__call__, Gain())), "activation"),
    "a bound method": (lambda: attention_with(Gain().__call__), "activation"),
    "a method of a layer outside the network": (lambda: attention_with(nn.LeakyReLU().forward), "activation"),
    "a function in torch's name": (lambda: attention_with(wraps(nn.functional.relu)(lambda x: x)), "activation"),
    "a decorated function": (lambda: attention_with(torch.enable_grad()(lambda x: x)), "activation"),
    "a callable in a class": (lambda: type("Own", (nn.Linear,), dict(forward=Gain()))(1, 1), "Own.forward"),
    "an array": (lambda: nn.Sequential(nn.Linear(1, 1), nn.LeakyReLU(np.array(0.1))), "negative_slope"),
    "a tensor's subclass": (lambda: with_buffer(torch.zeros(2).as_subclass(Scaling)), "running_mean"),
}


@pytest.mark.parametrize("case", UNTRUSTED)
def test_python_state_in_a_stock_layer_is_not_recorded_unasked(case):
    make, name = UNTRUSTED[case]
    assert f"{name} may not do the same" in obstacle_in(make(), trusts_all_code=False)


def test_stock_layers_with_torchs_own_functions_and_plain_options_are_trusted():
    layers = [attention_with(activation) for activation in ("relu", "gelu", torch.tanh, nn.SiLU())]
    layers += [nn.GRU(2, 2), nn.LSTMCell(2, 2), nn.Embedding(2, 2), nn.Unflatten(1, [1, 2]), nn.Dropout(np.float32(0))]
    layers += [nn.BatchNorm1d(2), nn.RMSNorm(2), nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))]
    layers += [nn.ParameterDict(dict(gain=torch.ones(1))), nn.ParameterList([torch.ones(1)]), nn.LazyLinear(2)]
    layers[-1](torch.zeros(1, 2))
    assert obstacle_in(nn.ModuleList(layers), trusts_all_code=False) is None


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.gains.__setitem__(0, 2.0),
        lambda layer: setattr(layer.settings, "gain", 2.0),
        lambda layer: setattr(layer, "shift", torch.zeros(())),
    ],
    ids=["an item of a list", "an object's attribute", "an equal tensor in other memory"],
)
def test_a_change_within_a_layers_attribute_is_seen(change):
    watch = Watch(nn.Sequential(layer := Tuned()))
    layer.shift += 1
    assert not watch.sees_a_change()
    change(layer)
    assert watch.sees_a_change()


def test_the_clock_of_a_users_own_algorithm_is_no_change_to_its_network():
    policy = learnt(lambda: nn.Linear(3, 8), False)
    policy.__class__ = type("Own", (type(policy),), {"__module__": __name__})
    watch = Watch(policy)
    policy.clock.train_iter += 1
    assert not watch.sees_a_change()


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_and_free_a_replay_that_ran_on_several_threads():
    x = torch.ones(2)
    held = [recording.Recording(lambda: {"sum": x.sum()}, [x])]
    assert [float(held[0](2)["sum"]) for _ in range(3)] == [2, 2, 2]

    def child():
        x.fill_(3)
        sys.exit(int(held.pop()(2)["sum"]))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(20)
    process.kill()
    x.fill_(2)
    assert (process.exitcode, float(held[0](2)["sum"])) == (6, 4)


def test_a_copy_of_a_policy_acts_by_its_own_weights():
    policy, obs = learnt(stock_layers, None), {"obs": np.zeros((5, 3), np.float32)}
    before, other = policy.act(obs, None)["choice"], copy.deepcopy(policy)
    other.q.head.advantage.layers[-1].bias.data[(before[0, 0] + 1) % 3] = 100
    assert (other.act(obs, None)["choice"] != before).all() and (policy.act(obs, None)["choice"] == before).all()


def test_the_guard_against_nan_holds_within_a_replay():
    with launched("base", [Guess] * 4) as manager:
        policy = create_policy(KEYS, manager)
        learner = Learner(policy, manager)
        learner.store(rollout := Collector(manager, policy).collect(32))
        learner.learn()
        before = policy.optimiser.flat.clone()
        learner.store(rollout)
        learner.source.buffer.reward[:] = np.inf
        with pytest.raises(DivergenceError, match="At gradient step 5, q_loss is"):
            learner.learn()
    assert policy.compiler.obstacles == {} and torch.equal(before, policy.optimiser.flat)


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ({}, "Updates and acting run compiled, as native code."),
        (dict(compile=False), "Updates and acting run in eager torch, because policy.compile is False."),
        (
            dict(model=dict(lstm_type="gru")),
            "because the episodes' lengths change the shape of each batch. Acting runs compiled",
        ),
    ],
)
def test_a_run_says_in_one_line_which_it_got(keys, line, capsys):
    serial_pipeline(config(policy="ppo", steps=128, policy_keys=keys, log_level="info"))
    (said,) = (each for each in capsys.readouterr().out.splitlines() if each.startswith("Updates "))
    assert line in said


def test_each_updates_metrics_are_its_own_and_a_run_resumes_without_the_engine():
    losses = []

    class Noting(Callback):
        def after_update(self, run, metrics):
            losses.append(metrics["train/q_loss"])

    serial_pipeline(config(), callbacks=[Noting()])
    assert len(set(losses)) == len(losses) > 20
    serial_pipeline(config(steps=500, policy_keys=dict(compile=False)), resume=True)
    assert checkpoint()["clock"]["train_iter"] > len(losses)


def test_an_eager_update_gets_the_very_batch_that_it_was_given():
    batch, seen = dict(lengths=np.arange(3)), []
    Compiler(False).update(nn.Linear(1, 1), lambda given: seen.append(given) or {}, batch, None, Threads(1))
    assert seen[0] is batch


def test_a_finish_update_gets_tensors_and_prepared_observations_from_a_compiled_update(monkeypatch):
    seen = []

    def finish_update(policy, batch, metrics):
        prepared = policy.prepared(batch.arrays.obs)
        seen.append((policy.compiler.obstacles, torch.equal(batch.obs["obs"], prepared["obs"]), metrics["q_loss"]))

    monkeypatch.setattr("ding_lite.policy.q_learning.QLearning.finish_update", finish_update)
    serial_pipeline(config(steps=160, policy_keys=dict(compile=True)))
    assert len(seen) > 4 and all(not obstacles and is_prepared for obstacles, is_prepared, _ in seen)
    assert len({loss.detach().item() for *_, loss in seen}) == len(seen)


def test_a_method_that_a_library_adds_to_every_module_is_no_obstacle_but_a_changed_call_is(monkeypatch):
    monkeypatch.setattr(nn.Module, "smart_apply", lambda self: None, raising=False)
    assert obstacle_in(nn.Linear(1, 1), trusts_all_code=False) is None
    monkeypatch.setattr(nn.Module, "__call__", lambda self: None)
    assert "Module.__call__" in obstacle_in(nn.Linear(1, 1), trusts_all_code=False)


@pytest.mark.slow
def test_recording_imports_neither_torchs_compiler_nor_onnx():
    program = (
        "import sys, ding_lite, tests.running as r; ding_lite.serial_pipeline(r.config());"
        "assert 'llvmlite' in sys.modules and not {'torch._dynamo', 'onnx', 'onnxruntime'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], env=ENVIRON).returncode == 0


@pytest.mark.parametrize("callers_choice", [False, True])
def test_a_replay_leaves_no_denormals_in_adams_means_and_the_callers_arithmetic_as_it_was(callers_choice):
    def kill_a_unit(policy, encoder):
        encoder[0].bias.data[0] = -1e3
        policy.optimiser._groups[0].mean.fill_(1.3e-38)

    torch.set_flush_denormal(callers_choice)
    try:
        policy = learnt(lambda: nn.Sequential(nn.Linear(3, 4), nn.ReLU()), None, kill_a_unit)
        assert (np.float32(1e-38) * np.float32(0.5) == 0) == callers_choice
    finally:
        torch.set_flush_denormal(False)
    assert not policy.compiler.obstacles and not 0 < policy.optimiser._groups[0].mean[0] < 2.0**-126

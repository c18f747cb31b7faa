"""What surrounds a CUDA graph, on the CPU. `tests/devices/test_cuda.py` has the graphs themselves."""

import contextlib

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from ding_lite.engine import cuda_graph, recording
from ding_lite.engine.recorder import Observer
from ding_lite.policy import create_policy
from ding_lite.utils.errors import DivergenceError
from ding_lite.worker import Collector, Learner
from tests.envs.managers import launched
from tests.toy_envs import Guess


class PretendGraph(Observer):
    """As in CUDA, a capture changes nothing and reads no value, and a replay redoes its work in the same memory."""

    defers_checks = False

    def __init__(self):
        super().__init__()
        self._steps = []

    def _note(self, name, func, args, kwargs, result):
        super()._note(name, func, args, kwargs, result)
        self._steps.append((func, args, kwargs, result))

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self._steps:
            for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs))):
                old.copy_(new)


@contextlib.contextmanager
def capturing(graph):
    with graph:
        yield
    assert graph.obstacle is None
    for storage, before in graph.state.values():
        storage.copy_(before)


@pytest.fixture(autouse=True)
def with_pretend_graphs(monkeypatch):
    class OnTheGpu(recording.Recording):
        def __init__(self, function, buffers):
            super().__init__(function, buffers)
            self._on_cpu = False

    monkeypatch.setattr(torch.cuda, "CUDAGraph", PretendGraph)
    monkeypatch.setattr(torch.cuda, "default_generators", {None: torch.default_generator})
    monkeypatch.setattr(cuda_graph, "_capturing", capturing)
    monkeypatch.setattr(recording, "on_side_stream", contextlib.nullcontext)
    monkeypatch.setattr(recording, "CudaObserver", Observer)
    monkeypatch.setattr(recording, "Recording", OnTheGpu)
    monkeypatch.setattr("ding_lite.engine.compiler.Recording", OnTheGpu)


def test_a_cuda_graph_is_checked_and_undone_like_any_replay():
    x, total, calls = torch.ones(2), torch.zeros(()), []

    def function():
        calls.append(None)
        return dict(total=total.add_(x.sum()).clone())

    replayed = recording.Recording(function, [x])
    totals = [float(replayed(1)["total"]) for step in range(5) if x.fill_(step + 1).any()]
    assert (totals, replayed.obstacle, len(calls)) == ([2, 6, 12, 20, 30], None, 3)


class Root(nn.Linear):
    """NaN for an observation below -100."""

    def forward(self, x):
        return super().forward((x + 100).sqrt() - 10)


KEYS = dict(type="dqn", compile=True, obs_norm=False, random_collect_size=0, learn=dict(update_per_collect=4))


@pytest.mark.parametrize("earlier_calls", [0, 1, 3])
def test_acting_with_a_users_network_is_a_graph_that_names_the_observation_behind_a_nan(earlier_calls):
    with launched("base", [Guess]) as manager:
        policy = create_policy(KEYS, manager, encoder=Root(3, 8))
    obs = torch.zeros(4, 3).numpy()
    for _ in range(earlier_calls):
        policy.act({"obs": obs}, None)
    obs[2, 1] = -200
    with pytest.raises(DivergenceError, match=r"\(Root\) returned nan for this observation: obs \[0.0, -200.0, 0.0\]"):
        policy.act({"obs": obs}, None)
    assert policy.compiler.obstacles == {}


def test_an_update_with_a_users_network_is_a_graph_that_names_a_nan_and_keeps_it_out_of_the_weights():
    with launched("base", [Guess] * 4) as manager:
        policy = create_policy(KEYS, manager, encoder=Root(3, 8))
        learner = Learner(policy, manager)
        learner.store(rollout := Collector(manager, policy).collect(128, random=True))
        learner.learn()
        learner.store(rollout)
    before, batch = policy.optimiser.flat.clone(), next(learner.source.batches())
    batch.obs["obs"][5] = torch.tensor([0, -200, 0])
    with pytest.raises(DivergenceError, match=r"\(Root\) returned nan for this observation: obs \[0.0, -200.0, 0.0\]"):
        policy.step(batch)
    assert policy.compiler.obstacles == {} and torch.equal(before, policy.optimiser.flat)

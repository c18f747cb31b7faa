import re

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ding_lite.algorithms.cql import DiscreteCQLPolicy
from ding_lite.utils import POLICY_REGISTRY
from tests.policy.seeded_updates import CASES, LANGUAGE_CASES, language_updated, recorded, updated


@pytest.fixture(scope="module")
def records():
    return recorded()


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.seen.add(operation.__name__.partition(".")[0])
        return operation(*args, **kwargs or {})


def watch_updates(case, monkeypatch):
    """Make the case's updates fail if they leave torch. Returns the set that gets the names of their operations."""
    kind = DiscreteCQLPolicy if case == "cql-discrete" else POLICY_REGISTRY.get(CASES[case][0])
    update, operations = kind.update, Operations()

    def watched(policy, batch):
        stream = policy.rng.bit_generator.state
        with operations, monkeypatch.context() as patch:
            for exit_ in "numpy", "tolist":
                patch.setattr(torch.Tensor, exit_, None)
            result = update(policy, batch)
        assert policy.rng.bit_generator.state == stream
        return result

    monkeypatch.setattr(kind, "update", watched)
    return operations.seen


@pytest.mark.parametrize("case", CASES)
def test_the_same_data_and_noise_give_the_recorded_weights(case, records, monkeypatch):
    """A step moves a weight by about 1e-3. An update reads no value back and draws no noise, as the engine assumes."""
    operations = watch_updates(case, monkeypatch)
    now, before = updated(case, records[case])["last"], records[case]["last"]
    assert "addmm" in operations
    assert not [name for name in operations if re.search("local_scalar|nonzero|bincount|rand|normal", name)]
    torch.testing.assert_close(now, before, rtol=1e-5, atol=1e-5)
    # Adam's saved state is flat, so each optimiser's weights must also keep their order.
    for part in {name.partition(".")[0] for name in before}:
        assert [name for name in now if name.startswith(f"{part}.")] == [n for n in before if n.startswith(f"{part}.")]


@pytest.mark.slow
@pytest.mark.parametrize("name", LANGUAGE_CASES)
def test_a_language_model_gets_the_recorded_weights(name, records):
    torch.testing.assert_close(language_updated(name)["last"], records[name]["last"], rtol=1e-5, atol=1e-5)

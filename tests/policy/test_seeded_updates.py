import pytest
import torch

from tests.policy.seeded_updates import CASES, LANGUAGE_CASES, language_updated, recorded, updated


@pytest.fixture(scope="module")
def records():
    return recorded()


@pytest.mark.parametrize("case", CASES)
def test_the_same_data_and_noise_give_the_recorded_weights(case, records):
    """A step moves a weight by about 1e-3."""
    now, before = updated(case, records[case])["last"], records[case]["last"]
    torch.testing.assert_close(now, before, rtol=1e-5, atol=1e-5)
    # Adam's saved state is flat, so each optimiser's weights must also keep their order.
    for part in {name.partition(".")[0] for name in before}:
        assert [name for name in now if name.startswith(f"{part}.")] == [n for n in before if n.startswith(f"{part}.")]


@pytest.mark.slow
@pytest.mark.parametrize("name", LANGUAGE_CASES)
def test_a_language_model_gets_the_recorded_weights(name, records):
    torch.testing.assert_close(language_updated(name)["last"], records[name]["last"], rtol=1e-5, atol=1e-5)

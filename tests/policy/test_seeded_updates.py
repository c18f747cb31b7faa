import io
import lzma

import pytest
import torch

from tests.policy.seeded_updates import CASES, FIXTURE, LANGUAGE_CASES, language_updated, updated


@pytest.fixture(scope="module")
def records():
    return torch.load(io.BytesIO(lzma.decompress(FIXTURE.read_bytes())), weights_only=True)


@pytest.mark.parametrize("case", CASES)
def test_the_same_data_and_noise_give_the_recorded_weights(case, records):
    """A step moves a weight by about 1e-3."""
    torch.testing.assert_close(updated(case, records[case])["last"], records[case]["last"], rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", LANGUAGE_CASES)
def test_a_language_model_gets_the_recorded_weights(name, records):
    torch.testing.assert_close(language_updated(name)["last"], records[name]["last"], rtol=1e-5, atol=1e-5)

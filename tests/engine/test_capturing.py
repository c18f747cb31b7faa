"""How a failure while capturing a CUDA graph is handled, with stand-ins for torch's CUDA calls."""

import gc
from unittest.mock import Mock

import pytest
import torch

from ding_lite.engine.cuda_graph import CudaReplay
from ding_lite.engine.graph import Unsupported
from ding_lite.utils.errors import DivergenceError


@pytest.fixture
def graph(monkeypatch):
    graph = Mock()
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graph)
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", Mock())
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", Mock())
    return graph


@pytest.mark.parametrize("text", ["called a synchronizing CUDA operation", "some other wording"])
def test_any_error_of_torchs_during_a_capture_is_an_obstacle_that_quotes_it(graph, text):
    with pytest.raises(Unsupported, match=rf"cannot capture it \({text}\).*waits for the GPU"):
        CudaReplay(Mock(side_effect=RuntimeError(text)))
    assert graph.capture_end.call_count == 1 and gc.isenabled()


def test_an_error_of_the_products_own_during_a_capture_stops_the_run(graph):
    with pytest.raises(DivergenceError):
        CudaReplay(Mock(side_effect=DivergenceError("synchronizing")))

import warnings
from functools import partial

import pytest
import torch

from tests.devices.pretend import pretend_gpu


@pytest.fixture
def gpu(request, monkeypatch):
    """Makes `device="cuda"` work. It is a function that calls its argument, and counts the waits for the GPU."""
    if request.config.getoption("--gpu"):
        assert torch.cuda.is_available(), "--gpu needs a GPU, and a torch with CUDA"
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # so that convolutions round as on the CPU
        yield _real_reads
        return
    warnings.filterwarnings("ignore", ".*non-meta parameter")
    with pretend_gpu(monkeypatch) as pretend:
        yield partial(_pretend_reads, pretend)


def _real_reads(function):
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            function()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)


def _pretend_reads(pretend, function):
    before = pretend.reads
    function()
    return pretend.reads - before

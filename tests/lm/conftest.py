import pytest


@pytest.fixture(autouse=True)
def without_downloads(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

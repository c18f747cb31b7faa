"""What Ray is handed. No cluster is needed to see that."""

import sys
from pathlib import Path
from types import ModuleType

import pytest

from ding_lite.parallel.ray_launcher import _runtime_env

CODE = ["__init__.py", "__init__.pyi", "envs/fast.so", "envs/lazily_imported.py"]
PRIVATE = [".env", "key.pem", "orders.csv", "runs/a/ckpt_last.pth.tar", ".git/hook.py", "venv/pyvenv.cfg", "venv/x.py"]


@pytest.fixture
def desk(monkeypatch):
    for name in CODE + PRIVATE:
        Path("desk", name).parent.mkdir(parents=True, exist_ok=True)
        Path("desk", name).write_text(name)
    module = ModuleType("desk")
    module.__path__ = [str(Path("desk").resolve())]
    monkeypatch.setitem(sys.modules, "desk", module)
    return module


def sent_as(name, runtime_env):
    return [Path(path) for path in runtime_env["py_modules"] if Path(path).name == name]


def test_only_the_code_of_an_imported_package_is_sent(desk):
    (copy,) = sent_as("desk", _runtime_env({}))
    assert sorted(path.read_text() for path in copy.rglob("*") if path.is_file()) == CODE
    assert not (copy / "runs").exists()


def test_a_package_that_the_user_lists_is_sent_whole_but_for_its_env_files(desk):
    runtime_env = _runtime_env(dict(py_modules=["desk"], excludes=["runs"]))
    assert sent_as("desk", runtime_env) == [Path("desk")] and runtime_env["excludes"] == [".env", ".env.*", "runs"]


def test_the_trading_env_keeps_its_sample_prices():
    from dizoo.trading.loading import ECB_RATES

    for copy in sent_as("dizoo", _runtime_env({})) or [ECB_RATES.parent.parent]:  # an installed one is not sent
        assert (copy / "trading" / ECB_RATES.name).is_file()

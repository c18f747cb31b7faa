import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
import yaml

from ding_lite.cli.main import main
from ding_lite.config import ConfigError, compile_config
from tests.running import ENVIRON, ROOT, result

SOURCES = ("ding_lite", "dizoo", "configs")


def test_the_shipped_configs_are_found_from_any_folder_unless_it_has_its_own():
    assert compile_config("configs/cartpole_ppo.py").policy.type == "ppo"
    assert compile_config("dizoo/trading/config.py").env.type == "trading"
    with pytest.raises(ConfigError, match=r"Did you mean configs/cartpole_ppo\.py"):
        compile_config("configs/cartpol_ppo.py")
    Path("configs").mkdir()
    Path("configs/cartpole_ppo.py").write_text(
        "main_config = dict(env=dict(env_id='CartPole-v1'), policy=dict(type='pg'))"
    )
    assert compile_config("configs/cartpole_ppo.py").policy.type == "pg"


def test_the_list_mode_names_policies_envs_and_configs(capsys):
    assert main(["-m", "list"]) == 0
    assert {"ppo", "grpo", "trading", "configs/pong_dqn.py", "dizoo/trading/config.py"} <= set(
        capsys.readouterr().out.split()
    )
    assert main(["-q", "env"]) == 0
    words = capsys.readouterr().out.split()
    assert "stocks-v0" in words and "ppo" not in words


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "ding_lite.entry", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRON, check=True)
    assert "argparse" in done.stderr and not re.search(r"\| +(numpy|torch|pydantic|gymnasium)$", done.stderr, re.M)


def test_the_workflow_makes_the_same_targets_as_ci():
    steps = yaml.safe_load((ROOT / ".github/workflows/ci.yml").read_text())["jobs"]["check"]["steps"]
    assert [step["run"] for step in steps if "run" in step] == re.findall(
        "^make .*", (ROOT / ".ci/run").read_text(), re.M
    )


@pytest.mark.parametrize("listing", ["floors.txt", "windows.txt"])
def test_the_tests_that_a_listing_names_exist(listing):
    lines = re.findall("^tests/.*", (ROOT / "tests" / listing).read_text(), re.M)
    assert lines
    for line in lines:
        file, _, name = line.partition("::")
        assert f"def {name}" in (ROOT / file).read_text(), line


@pytest.mark.slow
def test_the_wheel_is_whole_and_runs_its_configs_from_an_empty_folder(tmp_path):
    for name in SOURCES:
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    files = {path.relative_to("source").as_posix() for path in Path("source").rglob("*.*")}
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "./source"], check=True)
    (wheel,) = Path().glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert packed == {f"ding_lite/{name}" if name.startswith("configs") else name for name in files}
    assert "ding_lite/py.typed" in packed
    shutil.rmtree("source")

    venv.create("clean")
    subprocess.run([*pip, "--python", "clean", "install", "--no-deps", wheel], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": "clean"}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    Path("empty").mkdir()
    for index, config in enumerate(["dizoo/trading/config.py", "configs/cartpole_ppo.py"]):
        command = [tmp_path / "clean/bin/ding-lite", "-c", config, "--train-iter", "2", "--exp-name", str(index)]
        subprocess.run(command, cwd="empty", env={}, check=True)
        assert result(f"empty/{index}")["train_iter"] == 2

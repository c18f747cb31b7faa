from pathlib import Path

import pytest

from ding_lite.config import ConfigError
from ding_lite.experiment.run_folder import RunFolder, new_folder, newest_folder, runs_named

NAMES = {
    "NUL": ("a\0b", "no file name can hold"),
    "surrogate": ("a\ud800", "no file name can hold"),
    "long": ("x" * 300, "too long"),
    "deep": ("x/" * 3000, "too long"),
    "home": ("~nosuchuser/x", "home folder"),
    "loop": ("loop/x", "symbolic links"),
}


@pytest.mark.parametrize("use", [new_folder, runs_named, newest_folder, lambda name: RunFolder(Path(name))])
@pytest.mark.parametrize(("name", "words"), NAMES.values(), ids=NAMES)
@pytest.mark.posix
def test_a_name_that_no_folder_can_have_is_refused_with_the_reason(use, name, words):
    Path("loop").symlink_to("loop")
    with pytest.raises(ConfigError, match=f"The run folder .{{,90}} cannot be used: .*{words}"):
        use(name)


@pytest.mark.parametrize("name", ["/", "   "])
def test_a_new_run_needs_a_name(name):
    with pytest.raises(ConfigError, match="has no name"):
        new_folder(name)
    with pytest.raises(ConfigError, match="no run to resume"):
        newest_folder(name)


@pytest.mark.parametrize("name", ["a b/[é]*", ".hidden"])
@pytest.mark.posix
def test_an_unusual_name_is_found_again(name):
    folders = [new_folder(name), new_folder(name)]
    assert runs_named(name) == folders


def test_a_file_in_the_place_of_the_checkpoints_is_named_and_the_lock_is_given_back():
    (path := new_folder("run")).joinpath("ckpt").touch()
    with pytest.raises(ConfigError, match="ckpt cannot be written to") as _held:
        RunFolder(path)
    (path / "ckpt").unlink()
    with RunFolder(path):
        assert (path / "ckpt").is_dir()


@pytest.mark.posix
def test_a_working_folder_that_was_deleted_is_explained(monkeypatch):
    Path("gone").mkdir()
    monkeypatch.chdir("gone")
    Path("../gone").rmdir()
    with pytest.raises(ConfigError, match="cannot be located from here"):
        new_folder("run")

"""Where the configs that come with ding_lite are, in a clone and in an installed copy."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_HOMES = {
    "configs": _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs",
    "dizoo": _PACKAGE.parent / "dizoo",
}


def installed_copy(path: Path) -> Path | None:
    """Where `configs/...` or `dizoo/...` lies, from whichever folder it is asked for."""
    return _HOMES[path.parts[0]].joinpath(*path.parts[1:]) if len(path.parts) > 1 and path.parts[0] in _HOMES else None


def shipped_configs() -> list[str]:
    found = {"dizoo": _HOMES["dizoo"].glob("*/*config.py"), "configs": _HOMES["configs"].glob("[a-z]*.py")}
    return [f"{name}/{path.relative_to(_HOMES[name]).as_posix()}" for name in found for path in sorted(found[name])]

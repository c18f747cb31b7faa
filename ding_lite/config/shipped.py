"""Where the configs that come with ding_lite are, in a clone and in an installed copy."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_HOMES = {
    "configs": _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs",
    "dizoo": _PACKAGE.parent / "dizoo",
}


def installed_copy(path: Path) -> Path | None:
    """Where `configs/...` or `dizoo/...` lies, from whichever folder it is asked for."""
    if len(path.parts) < 2 or path.parts[0] not in _HOMES:
        return None
    return _HOMES[path.parts[0]].joinpath(*path.parts[1:])


def shipped_configs() -> list[str]:
    """The path of each shipped config, as `-c` takes it."""
    names = []
    for home, pattern in (("dizoo", "*/*config.py"), ("configs", "[a-z]*.py")):
        for path in sorted(_HOMES[home].glob(pattern)):
            names.append(f"{home}/{path.relative_to(_HOMES[home]).as_posix()}")
    return names

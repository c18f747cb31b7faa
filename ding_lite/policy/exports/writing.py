"""Chooses an export's format by its suffix, and writes its files."""

from contextlib import ExitStack
from pathlib import Path

from ding_lite.policy.env_policy import Policy
from ding_lite.policy.exports import c_source, onnx_model
from ding_lite.policy.exports.card import Card
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.files import replacing


def files_for(path: Path, overwrite: bool) -> list[Path]:
    """The files that an export to `path` writes. A suffix of letters that is neither .c nor .onnx is refused."""
    if (
        path.suffix not in (".c", ".onnx")
        and path.suffix[1:].rstrip("0123456789").isalpha()
        and not _is_a_version(path)
    ):
        raise ConfigError(f"{path} names a format that is not written. Export to a .onnx file, or to a .c file.")
    files = [path, path.with_suffix(".h")] if path.suffix == ".c" else [path]
    for file in files:
        if file.exists() and not overwrite:
            raise ConfigError(
                f"{file} exists already. Give another name, or replace it with --overwrite or overwrite=True."
            )
    return files


def _is_a_version(path: Path) -> bool:
    return path.suffix[:2] == ".v" and path.suffix[2:].isdigit()


def write_export(policy: Policy, card: Card, files: list[Path]) -> str:
    """Write the `files_for` a path, and say how they were checked and how they are called. `policy` is on the CPU."""
    if files[0].suffix == ".c":
        source, header, signature = c_source.to_c(policy, card, files[0].stem)
        contents = [source.encode(), header.encode()]
        check = f"Its operations give the policy's actions on {c_source.CHECKED_ROWS} random observations."
        signature = f"{files[1].name} describes its arguments: {signature}"
    else:
        model, signature = onnx_model.to_onnx(policy, card)
        contents = [model]
        check = f"onnxruntime gives the policy's actions on {onnx_model.CHECKED_ROWS} random observations."
    with ExitStack() as stack:  # so that a header is not replaced unless its source is too
        for file, content in zip(files, contents):
            stack.enter_context(replacing(file)).write(content)
    return f"{check}\n{signature}"

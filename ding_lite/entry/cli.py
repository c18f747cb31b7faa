"""The `ding-lite` command."""

from ding_lite.cli.main import main

__all__ = ["main"]

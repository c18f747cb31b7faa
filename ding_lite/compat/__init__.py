"""Compatibility with DI-engine: its config keys, defaults, helpers and model protocol, kept out of the algorithms."""

__all__: list[str] = []

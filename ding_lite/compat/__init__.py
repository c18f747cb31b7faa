"""DI-engine's spellings, defaults, helpers and model protocol, kept out of the algorithms."""

__all__: list[str] = []

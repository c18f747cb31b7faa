"""DI-engine's spellings and defaults, kept out of the algorithms."""

__all__: list[str] = []

"""Self-play on PettingZoo games. The core finds its task, env and options by name, and never imports them."""

__all__: list[str] = []

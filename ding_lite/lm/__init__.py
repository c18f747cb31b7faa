"""Language-model policies (extra `lm`). The core finds them by name in its registry, and never imports them."""

__all__: list[str] = []

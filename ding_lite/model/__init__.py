"""Networks, sized from the env, and the translation of observations and actions to and from them."""

__all__: list[str] = []

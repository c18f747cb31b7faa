"""Networks, sized from the env, and the translation of observations and actions to and from them."""

from ding_lite.utils.lazy import lazy_names

__all__: list[str] = []
__getattr__ = lazy_names(__name__)

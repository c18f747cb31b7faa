"""Networks, sized from the env, and the translation of observations and actions to and from them."""

from functools import partial

from ding_lite.utils.lazy import refuse_absent_name

__all__: list[str] = []
__getattr__ = partial(refuse_absent_name, __name__)

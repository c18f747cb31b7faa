"""Pickling infos. Every manager does so, even in this process, so that an info never aliases an env's own objects."""

import pickle
from typing import Any

import cloudpickle

from ding_lite.utils.notices import notify

Infos = dict[int, dict[Any, Any]]
"""Each env's info, by env id."""


class InfoPacker:
    """Pickles the infos of several envs. A value that cannot be pickled is dropped, with one warning for its key."""

    def __init__(self) -> None:
        self._dropped: set[Any] = set()

    def pack(self, infos: Infos) -> bytes:
        try:
            packed = pickle.dumps(infos)
            if pickle.STACK_GLOBAL in packed:  # there may be an object, and not all that pickles also unpickles
                pickle.loads(packed)
            return packed
        except Exception:
            return cloudpickle.dumps({env_id: self._picklable_part(info) for env_id, info in infos.items()})

    def _picklable_part(self, info: dict[Any, Any]) -> dict[Any, Any]:
        return {key: value for key, value in info.items() if self._survives_pickling(key, value)}

    def _survives_pickling(self, key: Any, value: Any) -> bool:
        try:
            pickle.loads(cloudpickle.dumps((key, value)))
        except Exception as error:
            if key not in self._dropped:
                self._dropped.add(key)
                notify(f"info[{key!r}] cannot be pickled ({error}), so it is left out of the infos.")
            return False
        return True


def unpack_infos(packed: bytes) -> Infos:
    try:
        return pickle.loads(packed)
    except Exception as error:
        notify(f"An info cannot be unpickled ({type(error).__name__}: {error}), so it arrives empty.")
        return {}

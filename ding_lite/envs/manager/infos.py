"""Infos travel pickled under every manager, so that they never alias an env's own objects."""

import pickle
from typing import Any

import cloudpickle

from ding_lite.utils.notices import notify

Infos = dict[int, dict[Any, Any]]


class InfoPacker:
    """Pickles the infos of several envs. A value that cannot make the trip is dropped, with one warning."""

    def __init__(self) -> None:
        self._dropped: set[Any] = set()

    def pack(self, infos: Infos) -> bytes:
        try:
            packed = pickle.dumps(infos)
            if pickle.STACK_GLOBAL in packed:  # there may be an object, and not all that pickles also unpickles
                pickle.loads(packed)
            return packed
        except Exception:
            kept = {
                env_id: {key: value for key, value in info.items() if self._travels(env_id, key, value)}
                for env_id, info in infos.items()
            }
            return cloudpickle.dumps(kept)

    def _travels(self, env_id: int, key: Any, value: Any) -> bool:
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

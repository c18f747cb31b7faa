"""DI-engine's path to two functions that envs use."""

from typing import TYPE_CHECKING

from ding_lite.utils.lazy import lazy_names

if TYPE_CHECKING:
    from ding_lite.compat.conversions import affine_transform, save_frames_as_gif

__all__ = ["affine_transform", "save_frames_as_gif"]
__getattr__ = lazy_names(
    __name__, affine_transform="ding_lite.compat.conversions", save_frames_as_gif="ding_lite.compat.conversions"
)

"""DI-engine's longer path to the two functions that envs use."""

from ding_lite.compat.conversions import affine_transform, save_frames_as_gif

__all__ = ["affine_transform", "save_frames_as_gif"]

"""Videos of evaluation episodes."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.manager.base import EnvManager
from ding_lite.experiment.run_folder import new_folder
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.lazy import import_extra

_NEEDS = "--replay-path needs an env whose render() returns an RGB image, a uint8 array of shape (height, width, 3)"


class VideoRecorder:
    """Writes `episode_<n>.mp4` as the frames come. A folder that holds anything gets a suffixed sibling."""

    def __init__(self, manager: EnvManager, folder: Path) -> None:
        import_extra("imageio_ffmpeg", "video", "--replay-path")
        self._imageio = import_extra("imageio.v2", "video", "--replay-path")
        self._manager = manager
        try:
            self._frame(0)
        except EnvError as error:
            raise ConfigError(f"{_NEEDS}. {str(error).splitlines()[0]}") from None
        try:
            self._fps = manager.get_attr("metadata", [0])[0]["render_fps"]
        except (EnvError, KeyError, TypeError):
            self._fps = 30
        self.folder = new_folder(str(folder))
        self._open: dict[int, tuple[int, Any]] = {}

    def capture(self, env_id: int, episode: int) -> None:
        if env_id in self._open and self._open[env_id][0] != episode:
            self._open.pop(env_id)[1].close()
        if env_id not in self._open:
            path = self.folder / f"episode_{episode}.mp4"
            self._open[env_id] = episode, self._imageio.get_writer(path, fps=self._fps, macro_block_size=2)
        frame = self._frame(env_id)
        even = ((0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0))  # as the codec requires
        self._open[env_id][1].append_data(np.pad(frame, even, mode="edge"))

    def _frame(self, env_id: int) -> np.ndarray:
        (frame,) = self._manager.call("render", env_id=[env_id])
        if not (isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.shape[2:] in ((3,), (4,))):
            raise ConfigError(f"{_NEEDS}, but it returned {brief(frame)}.")
        return frame[..., :3]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _episode, writer in self._open.values():
            writer.close()

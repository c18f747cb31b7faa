"""Memory shared with workers. It has no name in any file system, so nothing can be left behind."""

import mmap
import os
import secrets
import shutil
import tempfile
from multiprocessing import reduction
from typing import Any

from ding_lite.utils.errors import ConfigError, byte_size

SHARED_FOLDER = "/dev/shm"


class SharedBlock:
    """Memory that is handed to workers as they start, and sized later, once the observations' layout is known."""

    def __init__(self, in_shared_folder: bool = True) -> None:
        self._tag = f"ding_lite_{secrets.token_hex(8)}"  # Windows shares by tag, other systems by descriptor
        usable = in_shared_folder and os.access(SHARED_FOLDER, os.W_OK)
        self._folder = SHARED_FOLDER if usable else tempfile.gettempdir()
        self._file: Any = None if os.name == "nt" else tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115

    def allocate(self, size: int) -> mmap.mmap:
        """Reserve `size` bytes and map them. Touching an unreserved page that the system lacks is a bus error."""
        try:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._file.fileno(), 0, size)
            elif self._file:
                self._file.truncate(size)
            return self.map(size)
        except OSError as error:
            raise ConfigError(
                f"The envs' observations need {byte_size(size)} of shared memory, but {self._folder} has "
                f"{byte_size(shutil.disk_usage(self._folder).free)} free ({error.strerror}). "
                "Enlarge it (in Docker: --shm-size), or set env.manager.shared_memory=False."
            ) from None

    def map(self, size: int) -> mmap.mmap:
        """Map the first `size` bytes, which the manager has allocated, into this process."""
        if self._file is None:
            return mmap.mmap(-1, size, tagname=self._tag)  # type: ignore[call-arg]
        return mmap.mmap(self._file.fileno(), size)

    def close(self) -> None:
        """Close the file. The memory is freed with its last array, so views that a user still holds stay valid."""
        if self._file:
            self._file.close()

    def __getstate__(self) -> tuple[str, Any]:
        descriptor = reduction.DupFd(self._file.fileno()) if self._file else None
        return self._tag, descriptor

    def __setstate__(self, state: tuple[str, Any]) -> None:
        self._tag, descriptor = state
        self._file = os.fdopen(descriptor.detach(), "r+b") if descriptor else None
        if self._file:
            os.set_inheritable(self._file.fileno(), False)

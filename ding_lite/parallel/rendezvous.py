"""Where the learners meet, to average their gradients through `torch.distributed`."""

import os
import socket
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import torch
import torch.distributed as distributed

from ding_lite.policy.base import BasePolicy
from ding_lite.utils.errors import ConfigError


@dataclass(frozen=True)
class Rendezvous:
    """They find each other through a private file, or at the first one's `host` and `port`."""

    size: int
    seconds: float
    file: str = ""
    host: str = "127.0.0.1"
    port: int = 0

    @classmethod
    def arrange(cls, size: int, seconds: float, host: str | None, stack: ExitStack) -> tuple["Rendezvous", Any]:
        """For the first learner. Also returns the store that it must keep and pass to `join`."""
        if not distributed.is_available() or distributed.is_initialized():
            raise ConfigError("parallel.learners needs torch.distributed, with no process group of your own running.")
        if host is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ding_lite"))
            return cls(size, seconds, os.path.join(folder, "learners")), None
        # Left to itself, the store would listen on every address.
        listener = socket.create_server((host, 0), family=_family_of(host))
        port, limit = listener.getsockname()[1], timedelta(seconds=seconds)
        # torch for Windows lacks libuv, and in torch 2.6 a libuv store cannot take over a listening socket.
        store = distributed.TCPStore(
            host, port, size, True, limit, False, master_listen_fd=listener.detach(), use_libuv=False
        )
        return cls(size, seconds, "", host, port), store

    def join(self, policy: BasePolicy, rank: int, stack: ExitStack, store: Any = None) -> None:
        limit = timedelta(seconds=self.seconds)
        if self.file:
            store = distributed.FileStore(self.file, self.size)
        elif store is None:
            store = distributed.TCPStore(self.host, self.port, self.size, False, limit, use_libuv=False)
        backend = "nccl" if policy.device.type == "cuda" and distributed.is_nccl_available() else "gloo"
        if (variable := f"{backend.upper()}_SOCKET_IFNAME") not in os.environ and (name := _interface_to(self.host)):
            os.environ[variable] = name
            stack.callback(os.environ.pop, variable, None)
        if backend == "nccl":
            stack.enter_context(torch.cuda.device(policy.device))
        distributed.init_process_group(backend, store=store, rank=rank, world_size=self.size, timeout=limit)
        stack.callback(_leave, policy)
        policy.shard.rank, policy.shard.size = rank, self.size


def _leave(policy: BasePolicy) -> None:
    policy.shard.rank, policy.shard.size = 0, 1
    with suppress(RuntimeError):
        distributed.destroy_process_group()


def _family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _interface_to(host: str) -> str | None:
    """The network interface through which `host` is reached. Nothing is sent."""
    with socket.socket(_family_of(host), socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))
        address = probe.getsockname()[0]
    return next(
        (name for name, all_ in psutil.net_if_addrs().items() if address in [one.address for one in all_]), None
    )

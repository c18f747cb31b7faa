"""Joining the learners into one `torch.distributed` process group, through which they average their gradients."""

import os
import socket
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta

import psutil
import torch
import torch.distributed as distributed

from ding_lite.policy.base import BasePolicy
from ding_lite.utils.errors import ConfigError


@dataclass(frozen=True)
class Rendezvous:
    """How the learners find each other: through a private `file`, or at the first learner's `host` and `port`."""

    size: int  # the number of learners
    seconds: float  # how long a learner waits for the others
    file: str = ""
    host: str = "127.0.0.1"
    port: int = 0

    @classmethod
    def arrange(
        cls, size: int, seconds: float, host: str | None, stack: ExitStack
    ) -> tuple["Rendezvous", "distributed.Store | None"]:
        """Set up the rendezvous in the first learner. Returns it, and the TCP store that this learner passes to `join`.

        Without a `host` the learners share one machine and meet through a file, and the store is None.
        """
        if not distributed.is_available() or distributed.is_initialized():
            raise ConfigError("parallel.learners needs torch.distributed, with no process group of your own running.")
        if host is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ding_lite"))
            return cls(size, seconds, file=os.path.join(folder, "learners")), None
        # The store is handed a bound socket, because by itself it would listen on every address.
        listener = socket.create_server((host, 0), family=_family_of(host))
        port = listener.getsockname()[1]
        # torch for Windows lacks libuv, and in torch 2.6 a libuv store cannot take over a listening socket.
        store = distributed.TCPStore(
            host,
            port,
            size,
            is_master=True,
            timeout=timedelta(seconds=seconds),
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
            use_libuv=False,
        )
        return cls(size, seconds, host=host, port=port), store

    def join(self, policy: BasePolicy, rank: int, stack: ExitStack, store: "distributed.Store | None" = None) -> None:
        """Join the process group until `stack` closes, and give `policy` this rank's shard of each batch."""
        timeout = timedelta(seconds=self.seconds)
        if self.file:
            store = distributed.FileStore(self.file, self.size)
        elif store is None:
            store = distributed.TCPStore(
                self.host, self.port, self.size, is_master=False, timeout=timeout, use_libuv=False
            )
        backend = "nccl" if policy.device.type == "cuda" and distributed.is_nccl_available() else "gloo"
        _choose_interface(backend, self.host, stack)
        if backend == "nccl":
            stack.enter_context(torch.cuda.device(policy.device))
        distributed.init_process_group(backend, store=store, rank=rank, world_size=self.size, timeout=timeout)
        stack.callback(_leave, policy)
        policy.shard.rank = rank
        policy.shard.size = self.size


def _leave(policy: BasePolicy) -> None:
    policy.shard.rank = 0
    policy.shard.size = 1
    with suppress(RuntimeError):
        distributed.destroy_process_group()


def _choose_interface(backend: str, host: str, stack: ExitStack) -> None:
    """Make the backend use the network interface that leads to `host`, unless the user has chosen an interface."""
    variable = f"{backend.upper()}_SOCKET_IFNAME"
    if variable in os.environ:
        return
    interface = _interface_to(host)
    if interface:
        os.environ[variable] = interface
        stack.callback(os.environ.pop, variable, None)


def _family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _interface_to(host: str) -> str | None:
    """The name of the network interface that leads to `host`. Connecting a UDP socket sends no packet."""
    with socket.socket(_family_of(host), socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))
        local_address = probe.getsockname()[0]
    for name, addresses in psutil.net_if_addrs().items():
        if any(entry.address == local_address for entry in addresses):
            return name
    return None

"""Numbered messages over a socket pair, and waiting for them.

A busy-waited mailbox in shared memory would save only 5 to 25% on light envs, and would be safe on x86 alone.
"""

import os
import select
import socket
import struct
from collections.abc import Sequence
from time import perf_counter

_HEADER = struct.Struct("<IQIQ")  # mark, number, kind, length
_MARK = 0xD1A9_11FE  # tells a message from a dying worker's stack dump, which uses the same socket
SPIN_SECONDS = 300e-6
"""How long `Poller` busy-waits before it sleeps. Waking a sleeping process costs more than a cheap env step."""
_LATE_SECONDS = 1e-3  # a spin that overruns by this much has lost its core to another program
_MOST_LATE_SHARE = 0.25  # of recent spins; above it, the waiter stops spinning
_REST_SECONDS = 0.25  # for this long

_yield = getattr(os, "sched_yield", None)
_LARGE = 1 << 20  # bytes, from which a message is received in place
Message = tuple[int, int, bytes | bytearray]
"""The request's number, its kind, and the payload."""


class Channel:
    """One end of a stream of (number, kind, payload) messages."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)
        self._socket = end
        self._partial = bytearray()
        self.fd = end.fileno()

    def send(self, number: int, kind: int, payload: bytes = b"") -> None:
        self._socket.sendall(_HEADER.pack(_MARK, number, kind, len(payload)) + payload)

    def send_pieces(self, number: int, kind: int, pieces: Sequence[memoryview]) -> None:
        """Send one message whose payload is `pieces` in a row, without the copy that joining them would make."""
        self._socket.sendall(_HEADER.pack(_MARK, number, kind, sum(map(len, pieces))))
        for piece in filter(None, pieces):
            self._socket.sendall(piece)

    def read(self, patiently: bool = False) -> Message | None:
        """Read the bytes that have arrived, and return the next message if it is complete, or else None.

        Raises EOFError if no more will come. `patiently` waits for the rest of a large message, which is then never
        copied.
        """
        try:
            data: bytes | bytearray = self._socket.recv(1 << 18 if self._partial else 448)  # a small buffer is cheaper
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        if self._partial:
            self._partial += data
            data = self._partial
        if len(data) >= _HEADER.size:
            mark, number, kind, length = _HEADER.unpack_from(data)
            if mark == _MARK and len(data) >= _HEADER.size + length:
                end = _HEADER.size + length
                if self._partial or len(data) > end:
                    self._partial = bytearray(data[end:])
                return number, kind, bytes(data[_HEADER.size : end])
            if mark == _MARK and patiently and length >= _LARGE:
                return number, kind, self._completed(data[_HEADER.size :], length)
        if data is not self._partial:
            self._partial = bytearray(data)
        return None

    def _completed(self, start: bytes | bytearray, length: int) -> bytearray:
        """A payload of `length` bytes that begins with `start`. Blocks until the rest has arrived."""
        self._partial = bytearray()
        payload = bytearray(length)
        count = len(start)
        payload[:count] = start
        while count < length:
            received = self._socket.recv_into(memoryview(payload)[count:])
            if not received:
                raise EOFError
            count += received
        return payload

    def leftovers(self, quiet_seconds: float) -> str:
        """The bytes that formed no message, read until the stream ends or goes quiet: a dying worker's stack dump."""
        self._socket.settimeout(quiet_seconds)
        try:
            while data := self._socket.recv(1 << 16):
                self._partial += data
        except OSError:
            pass
        return self._partial.decode(errors="replace")

    def close(self) -> None:
        self._socket.close()


class Poller:
    """Waits until any of several channels can be read.

    It first spins: it polls, and yields the core between polls. Where another program keeps the core busy, each yield
    loses a whole time slice, whereas a sleeper is woken at once. So after many late spins it only sleeps for a while.
    """

    def __init__(self) -> None:
        self._fds: list[int] = []
        self._late_share = 0.0  # a moving average of how many spins came back late
        self._rests_until = 0.0
        self._poll = select.poll() if hasattr(select, "poll") else None
        self._ready = self._poll.poll if self._poll else self._select

    def add(self, fd: int) -> None:
        self._fds.append(fd)
        if self._poll:
            self._poll.register(fd, select.POLLIN)

    def remove(self, fd: int) -> None:
        self._fds.remove(fd)
        if self._poll:
            self._poll.unregister(fd)

    def wait(self, seconds: float | None, spin: bool = True) -> Sequence[tuple[int, int]]:
        """Wait for data, and return (descriptor, event) for each readable channel, or nothing once `seconds` pass."""
        poll = self._ready
        now = perf_counter()
        if spin and _yield and now >= self._rests_until:
            if ready := poll(0):
                return ready
            stop = now + SPIN_SECONDS
            self._late_share *= 0.9
            while now < stop:
                _yield()  # there may be more processes than cores, and the one that we wait for needs this one
                now = perf_counter()
                if now < stop and (ready := poll(0)):
                    return ready
            if now > stop + _LATE_SECONDS:
                self._late_share += 0.1
                if self._late_share > _MOST_LATE_SHARE:
                    self._rests_until = now + _REST_SECONDS
        return poll(None if seconds is None else seconds * 1000)

    def _select(self, milliseconds: float | None) -> list[tuple[int, int]]:
        """`poll` for Windows, which has only `select`."""
        readable, _, _ = select.select(self._fds, [], [], None if milliseconds is None else milliseconds / 1000)
        return [(fd, 0) for fd in readable]

"""Numbered messages over a socket pair, and waiting for them."""

import os
import select
import socket
import struct
from collections.abc import Sequence
from time import perf_counter

_HEADER = struct.Struct("<IQIQ")  # mark, number, kind, length
_MARK = 0xD1A9_11FE
SPIN_SECONDS = 300e-6
"""Waking a sleeping process costs more than a cheap step, so a waiter polls this long before it sleeps."""
_LATE_SECONDS, _MOST_LATE_SHARE, _REST_SECONDS = 1e-3, 0.25, 0.25

_yield = getattr(os, "sched_yield", None)
_LARGE = 1 << 20  # bytes, from which a message is received in place
Message = tuple[int, int, bytes | bytearray]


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
        """One message, without joining its payload first."""
        self._socket.sendall(_HEADER.pack(_MARK, number, kind, sum(map(len, pieces))))
        for piece in filter(None, pieces):
            self._socket.sendall(piece)

    def read(self, patiently: bool = False) -> Message | None:
        """Take what has arrived, and return the message if it is now whole. Raises EOFError if no more will come.

        `patiently` waits for the rest of a large message, which is then never copied.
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
        payload, self._partial, count = bytearray(length), bytearray(), len(start)
        payload[:count] = start
        while count < length:
            if not (received := self._socket.recv_into(memoryview(payload)[count:])):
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
    """Waits until one of some channels can be read.

    Where another program keeps the core busy, each yield loses a whole time slice to it, whereas a sleeper is woken at
    once. So once many spins have come back late, it only sleeps for a while.
    """

    def __init__(self) -> None:
        self._fds: list[int] = []
        self._late_share = self._rests_until = 0.0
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
        """(descriptor, event) for each readable channel; empty if `seconds` pass first."""
        poll = self._ready
        if spin and _yield and (now := perf_counter()) >= self._rests_until:
            if ready := poll(0):
                return ready
            stop, self._late_share = now + SPIN_SECONDS, 0.9 * self._late_share
            while now < stop:
                _yield()  # there may be more processes than cores, and the one that we wait for needs this one
                if (now := perf_counter()) < stop and (ready := poll(0)):
                    return ready
            if now > stop + _LATE_SECONDS:
                self._late_share += 0.1
                self._rests_until = now + _REST_SECONDS * (self._late_share > _MOST_LATE_SHARE)
        return poll(None if seconds is None else seconds * 1000)

    def _select(self, milliseconds: float | None) -> list[tuple[int, int]]:
        readable, _, _ = select.select(self._fds, [], [], None if milliseconds is None else milliseconds / 1000)
        return [(fd, 0) for fd in readable]

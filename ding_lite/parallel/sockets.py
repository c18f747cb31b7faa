"""Who may talk: a socket file that only this user can reach, or TCP with CURVE keys made for this run alone."""

import hmac
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zmq
from zmq.utils import z85

from ding_lite.utils.errors import ConfigError


@dataclass(frozen=True, repr=False)
class Invitation:
    """All that a role needs to connect. It reaches the role through the launcher, and is never written down."""

    endpoint: str
    keys: tuple[bytes, bytes, bytes] | None = None  # the learner's public key, and the roles' public and secret

    def connect(self, context: Any, name: str) -> Any:
        socket = context.socket(zmq.DEALER)
        socket.identity, socket.linger = name.encode(), 2000
        if self.keys:
            socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = self.keys
        socket.ipv6 = self.endpoint.startswith("tcp://[")
        socket.connect(self.endpoint)
        return socket


def listen(host: str | None, most_frame_bytes: int, stack: ExitStack) -> tuple[Any, Invitation]:
    """The learner's socket. A peer that sends a frame above the limit is cut off before it is held in memory."""
    context = zmq.Context()
    stack.callback(context.term)
    socket: Any = context.socket(zmq.ROUTER)
    stack.callback(socket.close, linger=0)
    socket.sndhwm, socket.maxmsgsize = 0, most_frame_bytes  # credit bounds what is sent, so none need be dropped
    if host is None and zmq.has("ipc"):
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ding_lite"))) / "learner"
        if len(bytes(path)) <= zmq.IPC_PATH_MAX_LEN:
            socket.bind(f"ipc://{path}")
            return socket, Invitation(f"ipc://{path}")
    if not zmq.has("curve"):
        raise ConfigError("This pyzmq was built without CURVE, which TCP needs here. Install pyzmq's own wheel.")
    (public, socket.curve_secretkey), roles = zmq.curve_keypair(), zmq.curve_keypair()
    socket.curve_server = True
    _admit_only(roles[0], context)
    address = host or "127.0.0.1"
    socket.ipv6 = ":" in address
    try:
        socket.bind(f"tcp://[{address}]:*" if socket.ipv6 else f"tcp://{address}:*")
    except zmq.ZMQError as error:
        raise ConfigError(f"parallel.host is {host!r}, where this machine cannot listen: {error}.") from None
    return socket, Invitation(socket.last_endpoint.decode(), (public, *roles))


def _admit_only(public_key: bytes, context: Any) -> None:
    """CURVE alone would admit anyone who knows the learner's public key.

    This answers ZeroMQ's authentication requests (RFC 27) until the context ends. pyzmq's own authenticator needs an
    event loop that Windows lacks.
    """
    key, requests = z85.decode(public_key), context.socket(zmq.REP)
    requests.linger = 0
    requests.bind("inproc://zeromq.zap.01")

    def answer() -> None:
        with requests, suppress(zmq.ContextTerminated):
            while True:
                version, number, *_, offered = requests.recv_multipart()
                status = b"200" if hmac.compare_digest(offered, key) else b"400"
                requests.send_multipart([version, number, status, b"", b"", b""])

    threading.Thread(target=answer, daemon=True).start()

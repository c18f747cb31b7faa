"""The ZeroMQ sockets between the learner and the roles, which no other user can connect to.

A run uses a socket file in a private folder, or TCP with CURVE keys that are made for that run alone.
"""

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
class ConnectionInfo:
    """The address and keys with which a role connects. The launcher delivers them, and they are never logged."""

    endpoint: str
    keys: tuple[bytes, bytes, bytes] | None = None  # the learner's public key, then the roles' key pair

    def connect(self, context: zmq.Context, name: str) -> Any:
        """Open a socket to the learner, which sees `name` as the sender of each message.

        The result is a `zmq.Socket`, left untyped because its annotations refuse the NumPy arrays that roles send.
        """
        socket = context.socket(zmq.DEALER)
        socket.identity = name.encode()
        socket.linger = 2000  # milliseconds for a last message, such as an error report, to leave
        if self.keys:
            socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = self.keys
        socket.ipv6 = self.endpoint.startswith("tcp://[")
        socket.connect(self.endpoint)
        return socket


def listen(host: str | None, most_frame_bytes: int, stack: ExitStack) -> tuple[zmq.Socket, ConnectionInfo]:
    """Open the learner's socket until `stack` closes: at `host` over TCP, or else as a socket file if possible.

    A peer that sends a frame above `most_frame_bytes` is disconnected before the frame is held in memory.
    """
    context = zmq.Context()
    stack.callback(context.term)
    socket = context.socket(zmq.ROUTER)
    stack.callback(socket.close, linger=0)
    socket.sndhwm = 0  # never drop a message; `parallel.queue_len` already limits how many are under way
    socket.maxmsgsize = most_frame_bytes
    if host is None and zmq.has("ipc"):
        private_folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ding_lite"))
        path = Path(private_folder, "learner")
        if len(bytes(path)) <= zmq.IPC_PATH_MAX_LEN:
            socket.bind(f"ipc://{path}")
            return socket, ConnectionInfo(f"ipc://{path}")
    return socket, _bind_tcp(socket, host)


def _bind_tcp(socket: zmq.Socket, host: str | None) -> ConnectionInfo:
    """Bind to a free port at `host`, or at the loopback address, with encryption under new keys."""
    if not zmq.has("curve"):
        raise ConfigError("This pyzmq was built without CURVE, which TCP needs here. Install pyzmq's own wheel.")
    learner_public, learner_secret = zmq.curve_keypair()
    role_public, role_secret = zmq.curve_keypair()
    socket.curve_secretkey = learner_secret
    socket.curve_server = True
    _admit_only(role_public, socket.context)
    address = host or "127.0.0.1"
    is_ipv6 = ":" in address
    socket.ipv6 = is_ipv6
    try:
        socket.bind(f"tcp://[{address}]:*" if is_ipv6 else f"tcp://{address}:*")
    except zmq.ZMQError as error:
        raise ConfigError(f"parallel.host is {host!r}, where this machine cannot listen: {error}.") from None
    return ConnectionInfo(socket.get_string(zmq.LAST_ENDPOINT), (learner_public, role_public, role_secret))


def _admit_only(public_key: bytes, context: zmq.Context) -> None:
    """Refuse every peer without this key. CURVE alone would admit anyone who knows the learner's public key.

    A thread answers ZeroMQ's authentication requests (RFC 27) until the context ends. pyzmq's authenticator would do
    the same, but needs an event loop that Windows lacks.
    """
    allowed_key = z85.decode(public_key)
    requests = context.socket(zmq.REP)
    requests.linger = 0
    requests.bind("inproc://zeromq.zap.01")

    def answer_requests() -> None:
        with requests, suppress(zmq.ContextTerminated):
            while True:
                version, request_id, *_, offered_key = requests.recv_multipart()
                status = b"200" if hmac.compare_digest(offered_key, allowed_key) else b"400"
                requests.send_multipart([version, request_id, status, b"", b"", b""])

    threading.Thread(target=answer_requests, daemon=True).start()

"""What systemd tells a service, and is told by it: sd_listen_fds(3) and sd_notify(3)."""

import contextlib
import os
import socket
import time

from config.address import Address
from proxy.supervisor.errors import StartError
from proxy.supervisor.workers.sockets import Listening

FIRST_FD = 3


def given_sockets() -> list[Listening]:
    """Those of socket activation, the first time that this is called."""
    pid, count = (os.environ.pop(name, "") for name in ("LISTEN_PID", "LISTEN_FDS"))
    if pid != str(os.getpid()) or not count.isdigit():
        return []
    return [_given(fd) for fd in range(FIRST_FD, FIRST_FD + int(count))]


def _given(fd: int) -> Listening:
    with contextlib.suppress(OSError), socket.socket(fileno=fd) as sock:
        if sock.family in (socket.AF_INET, socket.AF_INET6) and sock.type == socket.SOCK_STREAM:
            address = str(Address(*sock.getsockname()[:2]))
            return Listening(sock.detach(), address, is_given=True)
    raise StartError(f"descriptor {fd} from the service manager is not a TCP socket")


def notify(state: str) -> None:
    """`state` is READY, RELOADING or STOPPING."""
    if path := os.environ.get("NOTIFY_SOCKET"):
        text = f"{state}=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}"
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.settimeout(1)
            sock.sendto(text.encode(), "\0" + path[1:] if path.startswith("@") else path)

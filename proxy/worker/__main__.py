"""The spawner: it loads the worker's code once, and forks a worker whenever it is asked to.

So a worker that replaces another is of the supervisor's release, whatever has been installed since.
The argument is the descriptor of a socket, on which each request brings a channel's two sockets.
"""

import contextlib
import gc
import logging
import os
import signal
import socket
import sys
from typing import Any

import uvloop

from proxy.ipc.logs import start_logging
from proxy.worker.process import serve

log = logging.getLogger(__name__)


def main() -> None:
    # Service managers signal every process of a service; it is for the supervisor to respond.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, _reap)
    start_logging()
    gc.freeze()  # The workers then share these pages.
    with socket.socket(fileno=int(sys.argv[1])) as requests, contextlib.suppress(ConnectionError):
        while fds := socket.recv_fds(requests, 1, 2)[1]:
            if not (pid := os.fork()):
                requests.close()
                return _work(fds)
            for fd in fds:
                os.close(fd)
            requests.send(pid.to_bytes(4))
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def _work(fds: list[int]) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    sys.unraisablehook = _unless_a_bad_name
    uvloop.run(serve(*(socket.socket(fileno=fd) for fd in fds)))


def _unless_a_bad_name(error: Any) -> None:
    """The ssl module reports this for each client that asks for a name which is not ASCII."""
    if not (error.exc_type is UnicodeDecodeError and isinstance(error.object, bytes)):
        sys.__unraisablehook__(error)


def _reap(*_: object) -> None:
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if status := os.waitstatus_to_exitcode(ended[1]):
                log.error("worker %d ended with status %d", ended[0], status)


if __name__ == "__main__":
    main()

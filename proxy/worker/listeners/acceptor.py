"""Accepting clients' connections.

uvloop's own server accepts one connection in each turn of the loop. A busy worker's turn takes tens
of milliseconds, so new clients would queue for seconds behind those that are already connected.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any

from proxy.worker.listeners.downstream import Downstream, Exchanges
from proxy.worker.worker import Worker

MAX_PER_TURN = 128
# Connections past the limit are told so. Past this many more, they are dropped without a word.
MAX_REFUSALS = 256
RETRY_SECONDS = 0.1


class Acceptor:
    def __init__(
        self, worker: Worker, listener: socket.socket, exchanges: Exchanges, tls: dict[str, Any]
    ) -> None:
        self._worker = worker
        self._listener = listener
        self._exchanges = exchanges
        self._tls = tls
        self._family = int(listener.family)
        self._loop = asyncio.get_running_loop()
        # `accept` itself spends longer on building a socket object than on accepting.
        self._accept: Callable[[], tuple[int, Any]] = listener._accept  # type: ignore[attr-defined]
        listener.setblocking(False)
        self._resume()

    def close(self) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()

    def _resume(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener.fileno(), self._accept_some)

    def _accept_some(self) -> None:
        worker = self._worker
        for _ in range(MAX_PER_TURN):
            try:
                fd, address = self._accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # Out of descriptors: clients wait in the kernel's queue meanwhile.
                self._loop.remove_reader(self._listener.fileno())
                self._loop.call_later(RETRY_SECONDS, self._resume)
                return
            sock = socket.socket(self._family, socket.SOCK_STREAM, 0, fd)
            if (
                len(worker.clients) + len(worker.arrivals)
                >= worker.config.max_clients + MAX_REFUSALS
            ):
                sock.close()
            else:
                client = Downstream(worker, self._exchanges, address[0])
                worker.arrivals[client] = self._loop.create_task(self._open(client, sock))

    async def _open(self, client: Downstream, sock: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):  # such as a TLS handshake that fails
                await self._loop.connect_accepted_socket(lambda: client, sock, **self._tls)
        finally:
            self._worker.arrivals.pop(client, None)

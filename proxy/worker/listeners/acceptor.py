"""Accepting clients' connections.

uvloop's own server accepts one connection in each turn of the loop. A busy worker's turn takes tens
of milliseconds, so new clients would queue for seconds behind those that are already connected.
"""

import asyncio
import socket
from collections.abc import Callable
from typing import Any, Final

from proxy.net.accepting import AcceptedSocket
from proxy.net.proxy_protocol import read_client
from proxy.protocols.http1.addresses import read_ip
from proxy.worker.context import Context
from proxy.worker.listeners.downstream import Downstream
from proxy.worker.listeners.listener import Listener
from proxy.worker.listeners.native import NativeDownstream

MAX_PER_TURN: Final = 128
# Connections past the limit are told so. Past this many more, they are dropped without a word.
MAX_REFUSALS: Final = 256
RETRY_SECONDS: Final = 0.1
_STREAM: Final = int(socket.SOCK_STREAM)


class Acceptor:
    def __init__(self, context: Context, listener: Listener, sock: socket.socket) -> None:
        self._context = context
        self._listener = listener
        self._socket = sock
        self._family = int(sock.family)
        self._loop = asyncio.get_running_loop()
        # `accept` spends longer on building a socket object than on accepting.
        self._accept: Callable[[], tuple[int, Any]] = sock._accept  # type: ignore[attr-defined]
        sock.setblocking(False)
        self._resume()

    def close(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()

    def _resume(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket.fileno(), self._accept_some)

    def _accept_some(self) -> None:
        context = self._context
        limit = self._listener.clients.max_connections + MAX_REFUSALS
        for _ in range(MAX_PER_TURN):
            try:
                fd, address = self._accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # Out of descriptors: clients wait in the kernel's queue meanwhile.
                self._loop.remove_reader(self._socket.fileno())
                self._loop.call_later(RETRY_SECONDS, self._resume)
                return
            sock = AcceptedSocket(self._family, _STREAM, 0, fd)
            if len(context.clients) + len(context.arrivals) >= limit:
                sock.close()
            else:
                context.arrivals[sock] = self._loop.create_task(self._open(sock, address[0]))

    async def _open(self, sock: socket.socket, ip: str) -> None:
        context, listener = self._context, self._listener
        try:
            client_ip = await self._ask_balancer(sock, ip) if listener.config.proxy_protocol else ip
            if client_ip is None:
                return sock.close()
            tls: dict[str, Any] = {}
            if listener.tls is not None:
                tls = {
                    "ssl": listener.tls,
                    "ssl_handshake_timeout": listener.clients.head_timeout,
                    "ssl_shutdown_timeout": listener.clients.body_timeout,
                }
            client: Any
            if listener.config.protocol == "http":
                client = Downstream(context, listener, client_ip, b"https" if tls else b"http")
            else:
                client = NativeDownstream(context, listener, client_ip)
            await self._loop.connect_accepted_socket(lambda: client, sock, **tls)
        except OSError:
            pass  # such as a TLS handshake that fails
        finally:
            del context.arrivals[sock]

    async def _ask_balancer(self, sock: socket.socket, ip: str) -> str | None:
        """The client's address, or None if the connection is to be closed."""
        clients, fault = self._listener.clients, "it is not from one of trusted_proxies"
        if clients.trusted.includes(read_ip(ip.encode())[1]):
            try:
                async with asyncio.timeout(clients.head_timeout):
                    return await read_client(sock)
            except TimeoutError:
                fault = "its PROXY header has not arrived in time"
            except ValueError as error:
                fault = str(error)
            except OSError:
                return None
        self._listener.complain(f"closed a connection from {ip}: {fault}")
        return None

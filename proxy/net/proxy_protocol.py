"""Taking a PROXY header from a socket, and not a byte more, since TLS may follow it."""

import asyncio
import socket

from proxy.protocols.proxy_header import client_in, header_size


async def read_client(sock: socket.socket) -> str | None:
    """As `client_in`, but None if the connection ends with nothing said."""
    loop, header, size = asyncio.get_running_loop(), b"", None
    sock.setblocking(False)
    while size is None or len(header) < size:
        try:
            waiting = sock.recv(4096, socket.MSG_PEEK)
        except BlockingIOError:
            more = await loop.sock_recv(sock, 1)
        else:
            size = header_size(header + waiting)
            more = waiting and sock.recv(size - len(header) if size else len(waiting))
        if not more:
            if header:
                raise ValueError("it ends within its PROXY header")
            return None
        header += more
        size = header_size(header)
    return client_in(header)

"""The worker's half of the access log: it makes the lines, and the supervisor writes them."""

import time
from json.encoder import encode_basestring_ascii as quote
from typing import Final

from proxy.protocols.http1.forwarding import Peer
from proxy.protocols.http1.request import Request, split_target

_LINE: Final = (
    '{"time":%.3f,"client":"%s","method":"%s","host":"%s","path":%s,"status":%d,"pool":"%s",'
    '"node":%s,"request_bytes":%d,"response_bytes":%d,"seconds":%.6f,"error":%s}\n'
)


def format_line(
    peer: Peer,
    request: Request | None,
    status: int,
    error: str,
    pool: str,
    node: str | None = None,
    sizes: tuple[int, int] = (0, 0),
    seconds: float = 0.0,
) -> str:
    """One line of JSON. The query and the fields are left out, since they carry secrets.

    Of the client's bytes only the path needs escaping: the parser has vetted the rest.
    """
    client, method, host, path = peer.ip, b"", b"", b""
    if request is not None:
        client, method, host = peer.client_ip(request), request.method, request.host
        path = split_target(request.target)[0]
    return _LINE % (
        time.time(),
        client.decode(),
        method.decode(),
        host.decode(),
        quote(path.decode(errors="backslashreplace")),
        status,
        pool,
        "null" if node is None else quote(node),
        *sizes,
        seconds,
        quote(error) if error else "null",
    )

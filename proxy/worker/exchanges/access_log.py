"""The worker's half of the access log: it makes the lines, and the supervisor writes them."""

import time
from collections.abc import Callable
from json.encoder import encode_basestring_ascii
from typing import Final

from proxy.protocols.http1.forwarding import Peer
from proxy.protocols.http1.request import Request, split_target

_quote: Final[Callable[[str], str]] = encode_basestring_ascii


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
    return (
        f'{{"time":{_decimal(time.time(), 1000)},"client":"{client.decode()}",'
        f'"method":"{method.decode()}","host":"{host.decode()}",'
        f'"path":{_quoted(path.decode("utf-8", "backslashreplace"))},"status":{status},'
        f'"pool":"{pool}","node":{_quoted(node)},'
        f'"request_bytes":{sizes[0]},"response_bytes":{sizes[1]},'
        f'"seconds":{_decimal(seconds, 1_000_000)},"error":{_quoted(error or None)}}}\n'
    )


def _quoted(text: str | None) -> str:
    return "null" if text is None else _quote(text)


def _decimal(number: float, parts: int) -> str:
    """To the nearest of so many parts. Python's own formatting of floats takes longer."""
    whole = int(number * parts + 0.5)
    return f"{whole // parts}.{str(parts + whole % parts)[1:]}"

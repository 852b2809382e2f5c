"""Clients' IP addresses. The `ipaddress` module would be too slow for each request."""

import contextlib
import re
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton
from typing import Final

_DECORATED_IP: Final = re.compile(
    rb"(?P<v4>[0-9.]+):[0-9]+"
    rb"|\[?(?:::ffff:(?P<mapped>[0-9]+\.[0-9.]+)|(?P<v6>[0-9a-f:.]+))(?:%[^\]]*)?(?:\](?::[0-9]+)?)?",
    re.IGNORECASE,
)


class Networks:
    """A set of IP networks that is quick to ask about."""

    def __init__(self, networks: Iterable[IPv4Network | IPv6Network] = ()) -> None:
        self._ranges = [(n.network_address.packed, n.broadcast_address.packed) for n in networks]

    def __bool__(self) -> bool:
        return bool(self._ranges)

    def includes(self, packed: bytes) -> bool:
        for first, last in self._ranges:
            if first <= packed <= last and len(packed) == len(first):
                return True
        return False


def read_ip(text: bytes) -> tuple[bytes, bytes]:
    """An address in its usual form, and packed. It may come with a port or an IPv6 scope."""
    try:
        return text, inet_pton(AF_INET, text.decode())
    except (OSError, ValueError):
        match = _DECORATED_IP.fullmatch(text)
    with contextlib.suppress(OSError):
        if match and (v4 := match["v4"] or match["mapped"]):
            return v4, inet_pton(AF_INET, v4.decode())
        if match:
            packed = inet_pton(AF_INET6, match["v6"].decode())
            return inet_ntop(AF_INET6, packed).encode(), packed
    return b"unknown", b""


def host_name(host: bytes) -> bytes:
    """As nginx's $host: in lower case, with no port and no final dot."""
    name, colon, port = host.rpartition(b":")
    return (name if colon and not port.endswith(b"]") else host).lower().removesuffix(b".")

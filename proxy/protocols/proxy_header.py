"""The header of the PROXY protocol, versions 1 and 2, by which a balancer names its client."""

import re
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton
from typing import Final

UNKNOWN: Final = "unknown"
MAX_V1: Final = 107

_V1: Final = b"PROXY "
_V2: Final = b"\r\n\r\n\0\r\nQUIT\n"
_LINE: Final = re.compile(
    rb"PROXY (?:UNKNOWN(?: [^\r]*)?|TCP([46]) ([0-9A-Fa-f:.]+) [0-9A-Fa-f:.]+( [0-9]{1,5}){2})\r\n"
)
# For each family of version 2 that has IP addresses: ours, and the size of one.
_FAMILIES: Final = {1: (AF_INET, 4), 2: (AF_INET6, 16)}


def header_size(start: bytes) -> int | None:
    """None if `start` is too short to tell. Raise ValueError if it begins no header."""
    if _V2.startswith(start[:12]):
        return 16 + int.from_bytes(start[14:16], "big") if len(start) >= 16 else None
    if not _V1.startswith(start[:6]):
        raise ValueError("it has no PROXY header")
    if (end := start.find(b"\n", 0, MAX_V1)) < 0 and len(start) >= MAX_V1:
        raise ValueError("its PROXY header is too long")
    return end + 1 or None


def client_in(header: bytes) -> str:
    """The client's address, or UNKNOWN. Raise ValueError if the header is malformed."""
    try:
        return _in_line(header) if header.startswith(_V1) else _in_block(header)
    except (OSError, ValueError):
        raise ValueError("its PROXY header is malformed") from None


def _in_line(header: bytes) -> str:
    if not (line := _LINE.fullmatch(header)):
        raise ValueError
    if not line[1]:
        return UNKNOWN
    family = AF_INET if line[1] == b"4" else AF_INET6
    return inet_ntop(family, inet_pton(family, line[2].decode()))


def _in_block(header: bytes) -> str:
    command, kind, transport = header[12], header[13] >> 4, header[13] & 15
    if command == 0x20:  # LOCAL: the balancer's own, such as a health check
        return UNKNOWN
    if command != 0x21 or kind > 3 or transport > 2:
        raise ValueError
    if kind not in _FAMILIES:
        return UNKNOWN
    family, size = _FAMILIES[kind]
    if len(header) < 16 + 2 * size + 4:
        raise ValueError
    return inet_ntop(family, header[16 : 16 + size])

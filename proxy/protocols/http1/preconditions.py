"""Entity tags, and the conditions that requests put on them (RFC 9110 §13)."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from xxhash import xxh3_128_hexdigest

from proxy.protocols.http1.answers import bad_request
from proxy.protocols.http1.fields import named

_IF_MATCH, _IF_NONE_MATCH = named(b"if-match"), named(b"if-none-match")
_digest: Final[Callable[[bytes, int], str]] = xxh3_128_hexdigest
_TAG: Final = rb'(?:W/)?"[^"\x00-\x20\x7f]*"'
_TAGS: Final = re.compile(rb"[ \t,]*(?:%b[ \t]*(?:,[ \t,]*|$))*" % _TAG)


def tag_of(value: bytes, flags: int) -> bytes:
    """Without its quotes. It follows from the value alone, so it survives a move."""
    return _digest(value, flags).encode()


@dataclass(frozen=True)
class Preconditions:
    """Each is None if its field is absent."""

    if_match: list[bytes] | None
    if_none_match: list[bytes] | None

    def failure(self, tag: bytes | None, is_read: bool) -> int | None:
        """The status if they do not hold for a value with this tag, or for no value."""
        strong = {b"*", b'"%b"' % tag} if tag else set()
        weak = strong | {b'W/"%b"' % tag} if tag else set()
        if self.if_match is not None and strong.isdisjoint(self.if_match):
            return 412
        if self.if_none_match is not None and not weak.isdisjoint(self.if_none_match):
            return 304 if is_read else 412
        return None


def read_preconditions(fields: bytes) -> Preconditions | None:
    """Raise HttpError for a malformed one, since to ignore it could overwrite a value."""
    if_match = _read_tags(_IF_MATCH.findall(fields), "If-Match")
    if_none_match = _read_tags(_IF_NONE_MATCH.findall(fields), "If-None-Match")
    if if_match is None and if_none_match is None:
        return None
    return Preconditions(if_match, if_none_match)


def _read_tags(values: list[bytes], name: str) -> list[bytes] | None:
    text = b",".join(values).strip()
    if text == b"*":
        return [text]
    tags: list[bytes] = re.findall(_TAG, text)
    if values and not (tags and _TAGS.fullmatch(text)):
        raise bad_request(f"{name} takes * or a list of ETags, each with its quotes")
    return tags or None

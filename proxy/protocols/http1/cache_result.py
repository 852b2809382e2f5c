"""Telling a cache's hit from a miss. Where caches are chained, the last entry is the nearest's."""

import re
from collections.abc import Container
from typing import Final

from proxy.protocols.http1.head import Head

_LAST_ENTRY: Final = rb"(?:[^\r]*,)?+%b[^,\r]*(?:\r|$)"
# nginx also serves from its cache when it says STALE, UPDATING or REVALIDATED.
_WORD: Final = re.compile(_LAST_ENTRY % rb"[ \t]*(?i:[a-z_]*hit|stale|updating|revalidated)")

# The most trustworthy first.
_HITS: Final = {
    b"cache-status": re.compile(_LAST_ENTRY % rb"[^,\r]*?; *hit(?!=\?0)\b"),  # RFC 9211
    b"x-cache": _WORD,
    b"x-cache-status": _WORD,
    b"x-varnish": re.compile(rb" *[0-9]+ [0-9]"),  # A hit also names the fetch.
}
NAMES: Final = tuple(_HITS)

# It matches at the value of the field that a scanner has picked, if that reports a hit.
HitTest = re.Pattern[bytes]


def choose_hit_test(names: Container[bytes]) -> HitTest | None:
    return next((hit for name, hit in _HITS.items() if name in names), None)


def is_hit(head: Head, test: HitTest) -> bool:
    return test.match(head.data, head.picked[0]) is not None

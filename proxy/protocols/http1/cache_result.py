"""Telling a cache's hit from a miss. Where caches are chained, the last entry is the nearest's."""

import re
from collections.abc import Sequence

from proxy.protocols.http1.fields import spelling

_LAST_ENTRY = rb"[^:]*:(?:[^\r]*,)?+%b[^,\r]*(?:\r|$)"
# nginx also serves from its cache when it says STALE, UPDATING or REVALIDATED.
_WORD = re.compile(_LAST_ENTRY % rb"[ \t]*(?i:[a-z_]*hit|stale|updating|revalidated)")

# The most trustworthy first.
_HITS = {
    b"cache-status": re.compile(_LAST_ENTRY % rb"[^,\r]*?; *hit(?!=\?0)\b"),  # RFC 9211
    b"x-cache": _WORD,
    b"x-cache-status": _WORD,
    b"x-varnish": re.compile(rb"[^:]*: *[0-9]+ [0-9]"),  # A hit also names the fetch.
}
NAMES = tuple(_HITS)

# A field's name as the head spells it, and a pattern that matches there if it reports a hit.
HitTest = tuple[bytes, re.Pattern[bytes]]


def choose_hit_test(found: Sequence[bytes]) -> HitTest | None:
    """`found` is what a scanner for NAMES found."""
    tests = ((spelling(found, name), hit) for name, hit in _HITS.items())
    return next((test for test in tests if test[0]), None)


def cache_result(head: bytes, test: HitTest) -> str:
    field, hit = test
    return "hit" if hit.match(head, head.rfind(field)) else "miss"

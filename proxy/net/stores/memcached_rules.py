"""What holds for memcached in each of its protocols."""

import time

from proxy.net.stores.base import Failure

# memcached reads a longer lifetime as a date.
THIRTY_DAYS = 30 * 86400


def expiry(seconds: float | None) -> int:
    whole = int(seconds or 0)
    return whole if whole <= THIRTY_DAYS else min(int(time.time()) + whole, 2**31 - 1)


def refusal(words: bytes) -> Failure:
    status = 413 if b"too large" in words.lower() else 502
    return Failure.of_store(words.decode(errors="replace"), status)


def run_in(stats: dict[bytes, bytes]) -> str:
    return f"{int(stats[b'pid'])}@{int(stats[b'time']) - int(stats[b'uptime'])}"

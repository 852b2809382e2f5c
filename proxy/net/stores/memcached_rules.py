"""What holds for memcached in each of its protocols."""

import time
from typing import Final

from proxy.net.failures import Cause, Failure, store_error

# memcached reads a longer lifetime as a date.
THIRTY_DAYS: Final = 30 * 86400
# A claim that its mover has abandoned goes away by itself.
CLAIM_SECONDS: Final = 30


def expiry(seconds: float | None) -> int:
    whole = int(seconds or 0)
    return whole if whole <= THIRTY_DAYS else min(int(time.time()) + whole, 2**31 - 1)


def refusal(words: bytes) -> Failure:
    cause = Cause.TOO_LARGE if b"too large" in words.lower() else Cause.PROTOCOL
    return store_error(words.decode(errors="replace"), cause)


def run_in(stats: dict[bytes, bytes]) -> str:
    return f"{int(stats[b'pid'])}@{int(stats[b'time']) - int(stats[b'uptime'])}"

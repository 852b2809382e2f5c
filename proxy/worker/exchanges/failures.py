"""Telling an HTTP client of a failure."""

from functools import lru_cache
from typing import Final

from proxy.net.failures import Cause, Failure
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import Answer

_STATUSES: Final = {
    Cause.BAD_KEY: 400,
    Cause.TOO_LARGE: 413,
    **dict.fromkeys([Cause.UNAVAILABLE, Cause.BUSY, Cause.NOT_NOW, Cause.NO_RESOURCES], 503),
    **dict.fromkeys([Cause.CONNECT_TIMEOUT, Cause.READ_TIMEOUT, Cause.STALLED], 504),
}


@lru_cache(maxsize=64)
def answer_to(failure: Failure) -> Answer:
    return answers.failure(_STATUSES.get(failure.cause, 502), failure.reason, failure.text)

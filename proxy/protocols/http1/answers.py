"""The responses that the proxy makes itself."""

import time
from dataclasses import dataclass
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Final

_STATUS_LINES: Final = {int(s): b"HTTP/1.1 %d %b" % (s, s.phrase.encode()) for s in HTTPStatus}


@dataclass(frozen=True)
class Answer:
    """A whole response of our own. `error` is its Proxy-Status error type (RFC 9209), if any."""

    status: int
    body: bytes = b""
    fields: bytes = b""
    error: str = ""

    def head(self) -> bytes:
        length = b"" if self.status == 204 else b"\r\nContent-Length: %d" % len(self.body)
        return _STATUS_LINES[self.status] + date_field() + length + self.fields


class HttpError(Exception):
    """A message cannot be relayed, and `answer` tells the client why."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer.body.decode().removeprefix("ringproxy: ").strip())
        self.answer = answer


def proxy_status(error: str, cause: str) -> bytes:
    details = cause.encode("ascii", "replace").translate(None, bytes(range(32)) + b'\x7f"\\')
    return b'\r\nProxy-Status: ringproxy; error=%b; details="%b"' % (error.encode(), details)


def failure(status: int, error: str, cause: str, fields: bytes = b"") -> Answer:
    """An answer that names its cause, in Proxy-Status for programs and in the body for people."""
    fields += proxy_status(error, cause) + (
        b"\r\nContent-Type: text/plain; charset=utf-8"
        b"\r\nX-Content-Type-Options: nosniff"
        b"\r\nCache-Control: no-store"
    )
    return Answer(status, f"ringproxy: {cause}\n".encode(), fields, error)


def bad_request(cause: str, status: int = 400) -> HttpError:
    return HttpError(failure(status, "http_request_error", cause))


def bad_response(cause: str) -> HttpError:
    return HttpError(failure(502, "http_protocol_error", f"bad response from the node: {cause}"))


def date_field() -> bytes:
    return _date_field(int(time.time()))


@lru_cache(maxsize=1)
def _date_field(second: int) -> bytes:
    return b"\r\nDate: " + formatdate(second, usegmt=True).encode()


OPTIONS: Final = Answer(200)

UNKNOWN_METHOD: Final = failure(
    501, "http_request_error", "the method is not supported; for a purge, add it to purge.methods"
)
CLIENT_TIMEOUT: Final = failure(408, "http_request_error", "the request did not arrive in time")
TRUNCATED_REQUEST: Final = failure(
    400, "http_request_error", "the request ended before its body did"
)
TOO_MANY_CLIENTS: Final = failure(503, "connection_limit_reached", "too many client connections")
LOOP: Final = failure(
    502, "proxy_loop_detected", "the request has already passed through this proxy"
)

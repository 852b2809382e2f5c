"""Reading a response's head, and editing it for the client."""

from dataclasses import dataclass
from typing import Final

from proxy.protocols.http1 import cache_result
from proxy.protocols.http1 import fields as f
from proxy.protocols.http1.answers import bad_response, date_field
from proxy.protocols.http1.body import IN_CHUNKS, UNTIL_EOF
from proxy.protocols.http1.fields import MAX_HEAD
from proxy.protocols.http1.head import Head, Scanner
from proxy.protocols.http1.parser import check_response
from proxy.protocols.http1.request import RequestRules

SCANNER: Final = Scanner(
    values=[*f.HOP_BY_HOP, b"transfer-encoding"], names=[b"date"], picks=cache_result.NAMES
)
_TRANSFER_ENCODING: Final = frozenset([b"transfer-encoding"])


@dataclass(frozen=True, slots=True)
class ResponseRules:
    """What follows from a response's status, its version and the fields that concern a proxy."""

    status: int
    is_http10: bool
    keep_alive: bool
    length: int | None  # None: as Content-Length says
    chunked: bool
    websocket: bool
    needs_date: bool
    is_relayable: bool  # as it is, on a connection that we keep alive too
    hit_test: cache_result.HitTest | None
    remover: f.Remover | None


_REMEMBERED: Final[dict[bytes, ResponseRules]] = {}


def read_response(head: Head, to_head: bool) -> tuple[ResponseRules, int]:
    """Return a response's rules and its body's length, or raise HttpError. `head` is SCANNER's."""
    if head.end > MAX_HEAD:
        check_partial_response(head.text())
    check_response(head.with_blank_line())
    start = head.data[:12]
    key = start + head.found
    rules = _REMEMBERED.get(key)
    if rules is None:
        rules = _rules(start, head.found)
        f.remember(_REMEMBERED, key, rules)
    if to_head:
        return rules, 0
    return rules, head.content_length() if rules.length is None else rules.length


def check_partial_response(data: bytes) -> None:
    """Raise HttpError if no more bytes could make `data` an acceptable head."""
    if len(data) > MAX_HEAD:
        raise bad_response("its head exceeds 64 KiB")
    if len(data) < 2048:
        check_response(data)


def downstream_head(given: Head, rules: ResponseRules, length: int, client: RequestRules) -> bytes:
    """The head as the client should get it, but for our own Connection field."""
    head = given.text()
    if rules.remover is not None:
        head = rules.remover.remove(head)
    if rules.is_http10:  # RFC 9110 §6.2: the version is ours, not the node's
        head = b"HTTP/1.1" + head[8:]
    if rules.needs_date:  # RFC 9110 §6.6.1
        head += date_field()
    if client.is_http10:
        if rules.chunked:
            head = f.without(head, _TRANSFER_ENCODING)
    elif length == UNTIL_EOF:
        head += f.CHUNKED
    return head


def _rules(start: bytes, found: bytes) -> ResponseRules:
    version, _, code = start.partition(b" ")
    if version not in (b"HTTP/1.1", b"HTTP/1.0") or int(code) < 100:
        raise bad_response("its status line is not HTTP/1")
    status, is_http10 = int(code), version == b"HTTP/1.0"
    fields = f.by_name(found)

    codings = [value.lower() for value in fields.get(b"transfer-encoding", ())]
    if codings and (is_http10 or codings != [b"chunked"]):
        raise bad_response("its Transfer-Encoding is not HTTP/1.1's chunked")
    length: int | None  # RFC 9112 §6.3
    if status < 200 or status in (204, 304):
        length = 0
    elif codings:
        length = IN_CHUNKS
    else:
        length = None if b"content-length" in fields else UNTIL_EOF

    unwanted = f.hop_by_hop(fields)
    needs_date = status >= 200 and (b"date" not in fields or b"date" in unwanted)
    says_only_keep_alive = unwanted <= {b"connection"} and all(
        value.lower() == b"keep-alive" for value in fields.get(b"connection", ())
    )
    return ResponseRules(
        status=status,
        is_http10=is_http10,
        keep_alive=f.is_persistent(is_http10, fields),
        length=length,
        chunked=bool(codings),
        websocket=f.tokens(fields.get(b"upgrade", ())) == [b"websocket"],
        needs_date=needs_date,
        is_relayable=says_only_keep_alive and length in (0, None) and not (is_http10 or needs_date),
        hit_test=cache_result.choose_hit_test(fields),
        remover=f.Remover(unwanted, found) if unwanted else None,
    )

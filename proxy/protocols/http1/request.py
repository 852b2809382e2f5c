"""Reading a request's head."""

import re
from dataclasses import dataclass
from typing import Final

from mypy_extensions import i64, mypyc_attr

from proxy.protocols.http1 import fields as f
from proxy.protocols.http1.answers import bad_request
from proxy.protocols.http1.body import IN_CHUNKS
from proxy.protocols.http1.fields import HEAD_END, MAX_HEAD
from proxy.protocols.http1.head import Head, Scanner
from proxy.protocols.http1.parser import check_request
from proxy.protocols.scanning import LF, SPACE, after_blanks, before_blanks, index_of

# RFC 9110 §9.2.2, and QUERY, which is safe.
_IDEMPOTENT: Final = frozenset([b"GET", b"HEAD", b"OPTIONS", b"TRACE", b"PUT", b"DELETE", b"QUERY"])
_HOST: Final = re.compile(rb"(?:\[[0-9A-Za-z:.%]+\]|[\w.~!$&'()*+,;=%-]+)(?::[0-9]*)?")
_ABSOLUTE_FORM: Final = re.compile(rb"(?i:https?)://([^/?#]*)(.*)")
_SLASH: Final = 47
_QUESTION_MARK: Final = 63
_PART_OF_A_METHOD: Final = re.compile(rb"[A-Za-z_-]{1,20}")
_ONE_HOST: Final = "a request needs exactly one Host field"
_NO_VERSION: Final = "the request line has no HTTP version"
_FOR_STORES: Final = (b"if-match", b"if-none-match", b"content-range", b"memcached-flags")

_SCANNER: Final = Scanner(
    values=[*f.HOP_BY_HOP, b"transfer-encoding", b"expect"],
    names=[b"via", b"max-forwards", b"x-forwarded-", *f.OUR_OWN, *_FOR_STORES],
    picks=[b"host"],
)


@dataclass(frozen=True, slots=True, eq=False)
class RequestRules:
    """What follows from a request's method, its version and the few fields that concern a proxy."""

    method: bytes
    lacks_host: bool  # though its version requires one
    is_http10: bool
    is_head: bool
    idempotent: bool
    keep_alive: bool
    chunked: bool
    expects_continue: bool
    websocket: bool
    may_end_here: bool  # the proxy may have to answer it itself
    counts_hops: bool
    instructs_store: bool  # it has a field that changes what a store is asked
    forwarded_names: frozenset[bytes]
    remover: f.Remover | None
    is_small: bool  # so an idle connection may keep hold of it


_REMEMBERED: Final[dict[bytes, RequestRules]] = {}


@mypyc_attr(acyclic=True)
class Request:
    """A request's head. `fields` is as it arrived; `length` is as in body.py."""

    __slots__ = ("size", "method", "target", "fields", "rules", "length", "host")

    def __init__(self, head: Head, size: i64, target: bytes, rules: RequestRules) -> None:
        self.size = size  # on the wire, with its blank line
        self.method = rules.method
        self.target = target
        self.fields = head.data[head.fields_at : head.end]
        self.rules = rules
        self.length = head.content_length() if head.length[0] else IN_CHUNKS if rules.chunked else 0
        self.host = head.picked_value() if head.picked[0] else b""


def read_request(data: bytes, good_host: bytes, purge_methods: frozenset[bytes]) -> Request | None:
    """The head that `data` begins with, if it is whole. Raise HttpError if it cannot be relayed.

    `good_host` is that of an earlier request, and need not be checked again.
    """
    head = _SCANNER.scan(data)
    if head is None:
        return None
    if head.end > MAX_HEAD:
        check_partial_request(head.text(), purge_methods)
    check_request(head.with_blank_line(), purge_methods)
    size = head.size
    method, target, version = _split_line(data, head.fields_at)
    rules = _find_rules(method, version, head.found)
    # Some releases of Magento send their purges with none.
    if rules.lacks_host and method not in purge_methods:
        raise bad_request(_ONE_HOST)
    if target[0] != _SLASH and (target != b"*" or method != b"OPTIONS"):
        target, head = _origin_form(target, head)
        rules = _find_rules(method, version, head.found)
    request = Request(head, size, target, rules)
    host = request.host
    if head.picked[0] and not ((len(host) and host == good_host) or _HOST.fullmatch(host)):
        raise bad_request("the Host field is not a host name and port")
    return request


def check_partial_request(data: bytes, purge_methods: frozenset[bytes]) -> None:
    """Raise HttpError if no more bytes could make `data` an acceptable head."""
    if len(data) > MAX_HEAD:
        if data.find(b"\n", 0, MAX_HEAD) < 0:
            raise bad_request("the request line exceeds 64 KiB", 414)
        raise bad_request("the request's head exceeds 64 KiB", 431)
    # Each call starts over, so only short heads are checked early. A method is judged when whole.
    if len(data) < 2048 and not _PART_OF_A_METHOD.fullmatch(data):
        check_request(data, purge_methods)
        line, newline, _ = data.partition(b"\n")
        if newline and len(line.split()) != 3:
            raise bad_request(_NO_VERSION)


def _split_line(data: bytes, end: i64) -> tuple[bytes, bytes, bytes]:
    """The method, the target and the version. The target is long, so it is not walked through."""
    method_end = index_of(data, SPACE, 0, end)
    target_at, version_at = after_blanks(data, method_end, end), end
    while version_at > target_at and data[version_at - 1] != SPACE:
        version_at -= 1
    target = data[target_at : before_blanks(data, target_at, version_at)]
    # To llhttp, a bare LF ends a line of HTTP/0.9, and what follows it is a field.
    if not len(target) or LF in target:
        raise bad_request(_NO_VERSION)
    return data[:method_end], target, data[version_at:end]


def _find_rules(method: bytes, version: bytes, found: bytes) -> RequestRules:
    key = b"%b %b%b" % (method, version, found)
    rules = _REMEMBERED.get(key)
    if rules is None:
        rules = _rules(method, version, found)
        f.remember(_REMEMBERED, key, rules)
    return rules


def _rules(method: bytes, version: bytes, found: bytes) -> RequestRules:
    if version not in (b"HTTP/1.1", b"HTTP/1.0"):
        raise bad_request("only HTTP/1.1 and HTTP/1.0 are supported", 505)
    if method == b"CONNECT":
        raise bad_request("CONNECT is not supported", 501)
    is_http10 = version == b"HTTP/1.0"
    fields = f.by_name(found)

    hosts = fields.get(b"host", [])  # RFC 9112 §3.2
    if len(hosts) > 1:
        raise bad_request(_ONE_HOST)

    codings = f.tokens(fields.get(b"transfer-encoding", ()))  # RFC 9112 §6.1
    if b"transfer-encoding" in fields:
        if is_http10:
            raise bad_request("HTTP/1.0 has no Transfer-Encoding")
        if [value.lower() for value in fields[b"transfer-encoding"]] != [b"chunked"]:
            raise bad_request("the only supported Transfer-Encoding is chunked", 501)

    unwanted = f.hop_by_hop(fields) | (fields.keys() & f.OUR_OWN)
    return RequestRules(
        method=method,
        lacks_host=not (hosts or is_http10),
        is_http10=is_http10,
        is_head=method == b"HEAD",
        idempotent=method in _IDEMPOTENT,
        keep_alive=f.is_persistent(is_http10, fields),
        chunked=bool(codings),
        expects_continue=b"100-continue" in f.tokens(fields.get(b"expect", ())),
        # Other offers are dropped: a tunnel to h2c would carry requests past the ring.
        websocket=method == b"GET"
        and not (codings or b"content-length" in fields)
        and not is_http10
        and b"upgrade" in f.tokens(fields.get(b"connection", ()))
        and b"websocket" in f.tokens(fields.get(b"upgrade", ())),
        may_end_here=b"via" in fields or method in (b"OPTIONS", b"TRACE"),
        counts_hops=b"max-forwards" in fields and method in (b"OPTIONS", b"TRACE"),
        instructs_store=not fields.keys().isdisjoint(_FOR_STORES),
        forwarded_names=frozenset(n for n in fields if n.startswith(b"x-forwarded-")) - unwanted,
        is_small=len(found) <= f.MAX_REMEMBERED_SIZE,
        remover=f.Remover(unwanted, found) if unwanted else None,
    )


def _origin_form(target: bytes, head: Head) -> tuple[bytes, Head]:
    """An absolute target's authority replaces Host (RFC 9112 §3.2.2)."""
    match = _ABSOLUTE_FORM.fullmatch(target)
    if not match:
        raise bad_request("the target must be a path or an http URL")
    authority, rest = match.groups()
    others = f.without(head.data[head.fields_at : head.end], frozenset([b"host"]))
    edited = _SCANNER.scan(b"\r\nHost: " + authority + others + HEAD_END)
    assert edited is not None
    return (rest if rest.startswith(b"/") else b"/" + rest), edited


def split_target(target: bytes) -> tuple[bytes, bytes]:
    """The path and the query."""
    if _QUESTION_MARK not in target:
        return target, b""
    at = index_of(target, _QUESTION_MARK, 0, len(target))
    return target[:at], target[at + 1 :]

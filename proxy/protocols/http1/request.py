"""Reading a request's head."""

import re
from dataclasses import dataclass
from functools import lru_cache

from proxy.protocols.http1 import fields as f
from proxy.protocols.http1.answers import bad_request
from proxy.protocols.http1.body import IN_CHUNKS
from proxy.protocols.http1.fields import HEAD_END, MAX_HEAD, MAX_REMEMBERED_HEAD
from proxy.protocols.http1.parser import check_request

# RFC 9110 §9.2.2, and QUERY, which is safe.
_IDEMPOTENT = frozenset([b"GET", b"HEAD", b"OPTIONS", b"TRACE", b"PUT", b"DELETE", b"QUERY"])
_HOST = re.compile(rb"(?:\[[0-9A-Za-z:.%]+\]|[\w.~!$&'()*+,;=%-]+)(?::[0-9]*)?")
_ABSOLUTE_FORM = re.compile(rb"(?i:https?)://([^/?#]*)(.*)")
_SLASH = ord("/")
_PART_OF_A_METHOD = re.compile(rb"[A-Za-z_-]{1,20}")
_ONE_HOST = "a request needs exactly one Host field"
_FOR_STORES = (b"if-match", b"if-none-match", b"content-range", b"memcached-flags")

_scan = f.scanner(
    values=[*f.HOP_BY_HOP, b"transfer-encoding", b"expect"],
    names=[
        *(b"host", b"content-length", b"via", b"max-forwards", rb"x-forwarded-[^:]*"),
        *(*f.OUR_OWN, *_FOR_STORES),
    ],
).findall


@dataclass(frozen=True, slots=True, eq=False)
class RequestRules:
    """What follows from a request's method, its version and the few fields that concern a proxy."""

    host_field: bytes  # Host as it is spelled, if there is one
    lacks_host: bool  # though its version requires one
    is_http10: bool
    is_head: bool
    idempotent: bool
    keep_alive: bool
    length_field: bytes  # Content-Length as it is spelled, if there is one
    chunked: bool
    expects_continue: bool
    websocket: bool
    may_end_here: bool  # the proxy may have to answer it itself
    counts_hops: bool
    instructs_store: bool  # it has a field that changes what a store is asked
    forwarded_names: frozenset[bytes]
    remover: f.Remover | None
    is_small: bool  # so an idle connection may keep hold of it


class Request:
    """A request's head. `fields` is as it arrived; `length` is as in body.py."""

    __slots__ = ("method", "target", "version", "fields", "rules", "length", "host")

    def __init__(
        self, head: bytes, previous: "Request | None", purge_methods: frozenset[bytes]
    ) -> None:
        """Raise HttpError if the head cannot be relayed. `previous` is the connection's last."""
        if len(head) > MAX_HEAD:
            check_partial_request(head, purge_methods)
        check_request(head + HEAD_END, purge_methods)
        line = head.partition(b"\r\n")[0]
        fields = head[len(line) :]
        try:
            method, target, version = line.split()
        except ValueError:
            raise bad_request("the request line has no HTTP version") from None
        if target[0] != _SLASH and (target != b"*" or method != b"OPTIONS"):
            if _find_rules(method, version, fields).lacks_host and method not in purge_methods:
                raise bad_request(_ONE_HOST)  # It needs one all the same.
            target, fields = _origin_form(target, fields)

        self.method: bytes = method
        self.target: bytes = target
        self.version: bytes = version
        self.fields: bytes = fields
        self.rules: RequestRules
        self.length: int
        self.host: bytes
        # A program usually sends the same fields with every request.
        if (
            previous
            and fields == previous.fields
            and method == previous.method
            and version == previous.version
        ):
            self.rules, self.length, self.host = previous.rules, previous.length, previous.host
        else:
            self.rules = rules = _find_rules(method, version, fields)
            self.host = host = f.value_of(fields, rules.host_field) if rules.host_field else b""
            if not rules.host_field:
                # Some releases of Magento send their purges with none.
                if rules.lacks_host and method not in purge_methods:
                    raise bad_request(_ONE_HOST)
            elif not ((previous and host and host == previous.host) or _HOST.fullmatch(host)):
                raise bad_request("the Host field is not a host name and port")
            if rules.length_field:
                self.length = f.content_length(fields, rules.length_field)
            else:
                self.length = IN_CHUNKS if rules.chunked else 0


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
            raise bad_request("the request line has no HTTP version")


def _find_rules(method: bytes, version: bytes, fields: bytes) -> RequestRules:
    rules_for = _rules if len(fields) <= MAX_REMEMBERED_HEAD else _rules.__wrapped__
    return rules_for(method, version, *_scan(fields))


# Clients repeat the same few combinations, so the rules are worked out once for each.
@lru_cache(maxsize=256)
def _rules(method: bytes, version: bytes, *found: bytes) -> RequestRules:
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
        host_field=f.spelling(found, b"host"),
        lacks_host=not (hosts or is_http10),
        is_http10=is_http10,
        is_head=method == b"HEAD",
        idempotent=method in _IDEMPOTENT,
        keep_alive=f.is_persistent(is_http10, fields),
        length_field=f.spelling(found, b"content-length"),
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
        is_small=sum(map(len, found)) < 500,
        remover=f.Remover(unwanted, found) if unwanted else None,
    )


def _origin_form(target: bytes, fields: bytes) -> tuple[bytes, bytes]:
    """An absolute target's authority replaces Host (RFC 9112 §3.2.2)."""
    match = _ABSOLUTE_FORM.fullmatch(target)
    if not match:
        raise bad_request("the target must be a path or an http URL")
    authority, rest = match.groups()
    fields = b"\r\nHost: " + authority + f.without(fields, frozenset([b"host"]))
    return (rest if rest.startswith(b"/") else b"/" + rest), fields

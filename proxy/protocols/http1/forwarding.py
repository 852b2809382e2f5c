"""Who a request comes from, and the head with which it goes on to a node."""

import re
from dataclasses import dataclass, field

from proxy.protocols.http1 import answers
from proxy.protocols.http1 import fields as f
from proxy.protocols.http1.addresses import Networks, read_ip
from proxy.protocols.http1.answers import Answer
from proxy.protocols.http1.request import Request, RequestRules

_FOR = b"\r\nX-Forwarded-For: "
_FORWARDED_FOR = f.named(b"x-forwarded-for")
_HOST = f.named(b"host")
_VIA = f.named(b"via")
_MAX_FORWARDS = re.compile(rb"(\r\n(?i:max-forwards):[ \t]*)([0-9]{1,18})[ \t]*(?=\r|$)")
_NO_TRACE = answers.failure(501, "http_request_error", "the proxy does not answer TRACE itself")


@dataclass(frozen=True, eq=False)
class Forwarding:
    """The settings that shape forwarded heads. `via` is this instance's name in Via, if any."""

    trusted: Networks = field(default_factory=Networks)
    host: bytes = b""
    via: bytes = b""
    scheme: bytes = b"http"
    listen: bytes = b"localhost"


class Peer:
    """The other end of a downstream connection."""

    __slots__ = ("ip", "_forwarding", "_trusted", "_rules", "_host", "_added")

    def __init__(self, ip: str, forwarding: Forwarding) -> None:
        self.ip, packed = read_ip(ip.encode())
        self._forwarding = forwarding
        self._trusted = forwarding.trusted.includes(packed)
        self._rules: RequestRules | None = None
        self._host = b""
        self._added = (
            b""  # the fields that go with those rules and that host, after X-Forwarded-For
        )

    def client_ip(self, request: Request) -> bytes:
        """The nearest address, going back through X-Forwarded-For, that is not a trusted proxy."""
        ip = self.ip
        if self._trusted and request.rules.forwarded_names:
            hops = b",".join(_FORWARDED_FOR.findall(request.fields))
            while hops:
                hops, _, hop = hops.rpartition(b",")
                if hop := hop.strip():
                    ip, packed = read_ip(hop)
                    if not self._forwarding.trusted.includes(packed):
                        break
        return ip

    def own_answer(self, request: Request) -> Answer | None:
        """The answer to a request that must not go on."""
        rules, via = request.rules, self._forwarding.via
        if via and any(via in hops for hops in _VIA.findall(request.fields)):
            return answers.LOOP
        if rules.counts_hops:  # RFC 9110 §7.6.2
            hops = _MAX_FORWARDS.search(request.fields)
            if hops and int(hops[2]) == 0:
                return answers.OPTIONS if request.method == b"OPTIONS" else _NO_TRACE
        return answers.OPTIONS if request.target == b"*" else None

    def upstream_head(self, request: Request) -> bytes:
        """The request's head as a node should get it."""
        rules, forwarding = request.rules, self._forwarding
        # Hop-by-hop fields go first, so that Connection cannot name one that we add.
        fields = request.fields if rules.remover is None else rules.remover.remove(request.fields)
        if rules.counts_hops:
            fields = _MAX_FORWARDS.sub(lambda m: b"%b%d" % (m[1], max(0, int(m[2]) - 1)), fields)
        if not request.host:
            fields = b"\r\nHost: " + (forwarding.host or forwarding.listen) + fields
        elif forwarding.host:
            fields = _HOST.sub(b"\r\nHost: " + forwarding.host, fields)

        chain = self.ip
        if rules.forwarded_names:
            if self._trusted:
                parts = _FORWARDED_FOR.split(fields)
                fields, chain = (
                    b"".join(parts[::2]),
                    b", ".join([*filter(None, parts[1::2]), chain]),
                )
            else:
                fields = f.without(fields, rules.forwarded_names)
        added = (
            self._added
            if rules is self._rules and request.host == self._host
            else self._fields_for(request)
        )
        return b"".join(
            (request.method, b" ", request.target, b" HTTP/1.1", fields, _FOR, chain, added)
        )

    def _fields_for(self, request: Request) -> bytes:
        """What a trusted proxy has said of the scheme and the host stands."""
        rules, forwarding, added = request.rules, self._forwarding, b""
        said = rules.forwarded_names if self._trusted else ()
        if b"x-forwarded-proto" not in said:
            added += b"\r\nX-Forwarded-Proto: " + forwarding.scheme
        if b"x-forwarded-host" not in said and request.host:
            added += b"\r\nX-Forwarded-Host: " + request.host
        if forwarding.via:  # RFC 9110 §7.6.3
            added += (b"\r\nVia: 1.0 " if rules.is_http10 else b"\r\nVia: 1.1 ") + forwarding.via
        if rules.websocket:
            added += f.WEBSOCKET
        if rules.is_small and len(request.host) < 300:
            self._rules, self._host, self._added = rules, request.host, added
        return added

"""Who a request comes from, and the head with which it goes on to a node."""

import re
from dataclasses import dataclass
from typing import Final

from proxy.protocols.http1 import answers
from proxy.protocols.http1 import fields as f
from proxy.protocols.http1.addresses import Networks, read_ip
from proxy.protocols.http1.answers import Answer
from proxy.protocols.http1.request import Request, RequestRules

_FORWARDED_FOR: Final = f.named(b"x-forwarded-for")
_HOST: Final = f.named(b"host")
_VIA: Final = f.named(b"via")
_MAX_FORWARDS: Final = re.compile(rb"(\r\n(?i:max-forwards):[ \t]*)([0-9]{1,18})[ \t]*(?=\r|$)")
_NO_TRACE: Final = answers.failure(
    501, "http_request_error", "the proxy does not answer TRACE itself"
)


@dataclass(frozen=True, eq=False)
class Forwarding:
    """What a pool does to forwarded heads. `via` is this instance's name in Via, if any."""

    host: bytes = b""
    via: bytes = b""


class Peer:
    """The other end of a downstream connection, which it has made to `listen`."""

    __slots__ = (
        *("ip", "_proxies", "_scheme", "_listen", "_trusted"),
        *("_rules", "_host", "_via", "_added"),
    )

    def __init__(self, ip: str, proxies: Networks, scheme: bytes, listen: bytes) -> None:
        self.ip, packed = read_ip(ip.encode())
        self._proxies = proxies
        self._scheme = scheme
        self._listen = listen
        self._trusted = proxies.includes(packed)
        self._rules: RequestRules | None = None
        self._host = self._via = b""
        self._added = b""  # the fields that go with those three, after X-Forwarded-For

    def client_ip(self, request: Request) -> bytes:
        """The nearest address, going back through X-Forwarded-For, that is not a trusted proxy."""
        ip = self.ip
        if self._trusted and request.rules.forwarded_names:
            hops = b",".join(_FORWARDED_FOR.findall(request.fields))
            while hops:
                hops, _, hop = hops.rpartition(b",")
                if hop := hop.strip():
                    ip, packed = read_ip(hop)
                    if not self._proxies.includes(packed):
                        break
        return ip

    def own_answer(self, request: Request, forwarding: Forwarding) -> Answer | None:
        """The answer to a request that must not go on."""
        rules, via = request.rules, forwarding.via
        if via and any(via in hops for hops in _VIA.findall(request.fields)):
            return answers.LOOP
        if rules.counts_hops:  # RFC 9110 §7.6.2
            hops = _MAX_FORWARDS.search(request.fields)
            if hops and int(hops[2]) == 0:
                return answers.OPTIONS if request.method == b"OPTIONS" else _NO_TRACE
        return answers.OPTIONS if request.target == b"*" else None

    def upstream_head(self, request: Request, forwarding: Forwarding) -> bytes:
        """The request's head as a node should get it."""
        rules, via = request.rules, forwarding.via
        # Hop-by-hop fields go first, so that Connection cannot name one that we add.
        fields = request.fields if rules.remover is None else rules.remover.remove(request.fields)
        if rules.counts_hops:
            fields = _MAX_FORWARDS.sub(lambda m: b"%b%d" % (m[1], max(0, int(m[2]) - 1)), fields)
        if not request.host:
            fields = b"\r\nHost: " + (forwarding.host or self._listen) + fields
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
            if rules is self._rules and request.host == self._host and via == self._via
            else self._fields_for(request, via)
        )
        return b"%b %b HTTP/1.1%b\r\nX-Forwarded-For: %b%b" % (
            request.method,
            request.target,
            fields,
            chain,
            added,
        )

    def _fields_for(self, request: Request, via: bytes) -> bytes:
        """What a trusted proxy has said of the scheme and the host stands."""
        rules, added = request.rules, b""
        said = rules.forwarded_names if self._trusted else ()
        if b"x-forwarded-proto" not in said:
            added += b"\r\nX-Forwarded-Proto: " + self._scheme
        if b"x-forwarded-host" not in said and request.host:
            added += b"\r\nX-Forwarded-Host: " + request.host
        if via:  # RFC 9110 §7.6.3
            added += (b"\r\nVia: 1.0 " if rules.is_http10 else b"\r\nVia: 1.1 ") + via
        if rules.websocket:
            added += f.WEBSOCKET
        if rules.is_small and len(request.host) < 300:
            self._rules, self._host, self._via, self._added = rules, request.host, via, added
        return added

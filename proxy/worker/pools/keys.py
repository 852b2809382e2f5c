"""Taking a request's key, as the `key` templates say."""

import re
from collections.abc import Callable, Sequence

from config.template import Field, parse_template
from proxy.ipc.config import HttpPoolConfig
from proxy.protocols.http1.addresses import host_name
from proxy.protocols.http1.fields import named
from proxy.protocols.http1.forwarding import Peer
from proxy.protocols.http1.request import Request, split_target

# Gives no bytes when the request lacks what it looks for.
Extractor = Callable[[Request, Peer], bytes]


def compile_keys(config: HttpPoolConfig, on_fallback: Callable[[], None]) -> Extractor:
    """A function that fills the first template that it can, or else gives {uri}."""
    uri = _compile_uri(config.ignored_parameters, config.sorts_query)
    if config.keys and config.keys[0] == "{uri}":
        return uri
    choices = [_compile_template(template, uri) for template in config.keys]

    def key_of(request: Request, peer: Peer) -> bytes:
        for choice in choices:
            if key := choice(request, peer):
                return key
        on_fallback()
        return uri(request, peer)

    return key_of


def _compile_uri(ignored: Sequence[str], sort: bool) -> Extractor:
    if not (ignored or sort):
        return _target
    names = (re.escape(name.encode()).replace(rb"\*", rb"[^=&]*") for name in ignored)
    # Each parameter is found unless it is empty, or has one of the names.
    kept = re.compile(rb"&(?!(?:%b)(?:[=&]|$))([^&]+)" % (b"|".join(names) or b"&")).findall

    def uri(request: Request, peer: Peer) -> bytes:
        path, query = split_target(request.target)
        if not (query and (parameters := kept(b"&" + query))):
            return path
        if sort:
            parameters.sort()
        return b"%b?%b" % (path, b"&".join(parameters))

    return uri


def _compile_template(template: str, uri: Extractor) -> Extractor:
    parts = [_compile_part(part, uri) for part in parse_template(template)]
    if len(parts) == 1:
        return parts[0]

    def fill(request: Request, peer: Peer) -> bytes:
        key = b""
        for part in parts:
            if not (value := part(request, peer)):
                return b""
            key += value
        return key

    return fill


def _compile_part(part: str | Field, uri: Extractor) -> Extractor:
    if isinstance(part, str):
        text = part.encode()
        return lambda request, peer: text
    name = part.argument.encode()
    match part.kind:
        case "uri":
            return uri
        case "path":
            return lambda request, peer: split_target(request.target)[0]
        case "host":
            return lambda request, peer: host_name(request.host)
        case "client_ip":
            return lambda request, peer: peer.client_ip(request)
        case "header":
            return _in_fields(named(name))
        case "cookie":
            pair = rb"[ \t]*%b=([^;\r]*)" % re.escape(name)
            return _in_fields(re.compile(rb"\r\n(?i:cookie):(?:[^;\r]*+;)*?" + pair))
        case "query":
            return _in_target(re.compile(rb"[^?]*\?(?:[^&]*+&)*?%b=([^&]*)" % re.escape(name)))
        case _:  # segment
            return _in_target(re.compile(rb"(?:/[^/?]*+){%d}/([^/?]*)" % (int(name) - 1)))


def _target(request: Request, peer: Peer) -> bytes:
    return request.target


def _in_fields(pattern: re.Pattern[bytes]) -> Extractor:
    def extract(request: Request, peer: Peer) -> bytes:
        match = pattern.search(request.fields)
        return match[1].rstrip() if match else b""

    return extract


def _in_target(pattern: re.Pattern[bytes]) -> Extractor:
    def extract(request: Request, peer: Peer) -> bytes:
        match = pattern.match(request.target)
        return match[1] if match else b""

    return extract

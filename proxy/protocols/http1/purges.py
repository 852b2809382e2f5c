"""Which requests are purges, and what the caches are told about one. No I/O."""

import itertools
import posixpath
import re
from typing import Final
from urllib.parse import unquote_to_bytes

from proxy.protocols.http1.request import Request, split_target

# A cache's rules cannot list a request's fields, so they cannot notice one that they do not know.
# The proxy names those that seem to say what is to be dropped: the purge's selectors.
_SELECTOR: Final = re.compile(
    rb"tag(?!e|ing|ram)|pattern|regex|wildcard|invalidat|xkey|(surrogate|cache)-?key|(^|-)keys$"
    rb"|(^|-)ban(-|$)|purge-(method|url|path|prefix)|^x-url$"
)
# A purge of `/` is how most senders say that the target is beside the point, so less will do.
_SELECTOR_AT_ROOT: Final = re.compile(
    rb"key$|purge|(url|uri|path|group)s?$|prefix|cache|match|channel|^x-(pool|content-type)$"
    rb"|(location|content|object|page|post|node|product)-ids?$"
)
_PATTERN: Final = re.compile(rb"^\(*\^|\.[*+]")
# HTTP's own fields, those that proxies and tracers add, and credentials.
_ORDINARY: Final = re.compile(
    rb"host|user-agent|referer|origin|from|date|cookie|etag|pragma|cache-control|priority|via"
    rb"|connection|keep-alive|te|expect|transfer-encoding|forwarded|cdn-loop|baggage|b3|newrelic"
    rb"|(accept|if|sec|cf|cloudfront)(-.*)?|content-(length|type|encoding)|trace(parent|state)"
    rb"|x-(forwarded|envoy|datadog|b3|amzn?|newrelic)-.*|x-original-(ur[il]|host|forwarded-for)"
    rb"|.*((request|correlation|trace)-?(id|start|context)|-trace|(real|client)-ip)"
    rb"|.*(token|secret|auth|authorization|password|signature)"
    rb"|.*(api|access|auth|control|idempotency|secret)-?key"
)
# WordPress's plugins send this with each purge of a single URL.
_ONE_URL: Final = re.compile(rb"(?i)\r\nx-purge-method:[ \t]*(?:default|exact)[ \t]*(?=\r|$)")
_ESCAPE: Final = re.compile(rb"%[0-9A-Fa-f]{2}")
_HIGH_BYTE: Final = re.compile(rb"[\x80-\xff]")


def is_under(target: bytes, prefixes: tuple[bytes, ...]) -> bool:
    """Whether a target begins with a prefix, as it is or as nginx would tidy its path."""
    for prefix in prefixes:
        if target.startswith(prefix):
            return True
    path = split_target(target)[0]
    if not (b"%" in path or b"//" in path or b"/." in path):
        return False
    path = path.partition(b"#")[0]
    tidy = posixpath.normpath(b"/" + unquote_to_bytes(path).lstrip(b"/"))
    return (tidy + b"/").startswith(tuple(map(unquote_to_bytes, prefixes)))


def selectors(request: Request, at_root: bool, has_body: bool) -> list[bytes]:
    """The names, in lower case and in order, of the fields that seem to select pages."""
    fields, is_one_url = _ONE_URL.subn(b"", request.fields)
    vague = at_root and not is_one_url
    found = [b"body"] if vague and has_body else []
    unusual = []
    for line in fields.lower().split(b"\r\n")[1:]:
        name, _, value = line.partition(b":")
        plain = name.replace(b"_", b"-")
        if _ORDINARY.fullmatch(plain):
            continue
        unusual.append(name)
        if (
            _SELECTOR.search(plain)
            or (vague and _SELECTOR_AT_ROOT.search(plain))
            or (at_root and _PATTERN.search(value.strip()))
        ):
            found.append(name)
    # With no selector this would drop a whole site, so any doubt is enough.
    if vague and request.method == b"BAN" and not found:
        return sorted(unusual)
    return sorted(found)


def spellings(target: bytes) -> list[bytes]:
    """The target, and then the others that differ from it only in how bytes are escaped.

    They name one page (RFC 3986 §6.2.2), but a cache keeps a copy for each. Browsers write
    %D0%B0 and WordPress writes %d0%b0, so a link's path and its query may differ.
    """
    if target.isascii() and b"%" not in target:
        return [target]
    escaped = _HIGH_BYTE.sub(lambda byte: b"%%%X" % ord(byte[0]), target)
    cases = (
        (_ESCAPE.sub(lambda m: m[0].upper(), part), _ESCAPE.sub(lambda m: m[0].lower(), part))
        for part in escaped.partition(b"?")
    )
    return list(dict.fromkeys([target, *map(b"".join, itertools.product(*cases))]))

"""Serving the ring page, whose files are in `static/`."""

import functools
from importlib.resources import files

from aiohttp import web

# Not from `mimetypes`, whose answers depend on the host's files.
_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses to parse any string as markup, so a name or key cannot become any.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)

_FIELDS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


async def serve_file(request: web.Request) -> web.Response:
    return file_response(request.match_info["file"])


def file_response(name: str) -> web.Response:
    if name not in contents():
        raise web.HTTPNotFound
    media_type = _MEDIA_TYPES[name.rpartition(".")[2]]
    return web.Response(
        body=contents()[name], content_type=media_type, charset="utf-8", headers=_FIELDS
    )


@functools.cache
def contents() -> dict[str, bytes]:
    """Read together, so that no request names a path and an upgrade cannot mix two releases."""
    return {
        file.name: file.read_bytes()
        for file in files("proxy.admin").joinpath("static").iterdir()
        if file.name.rpartition(".")[2] in _MEDIA_TYPES
    }

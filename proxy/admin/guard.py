"""Who may call the admin API."""

import hmac

from aiohttp import web

from config.address import is_loopback


def check_caller(request: web.Request, token: str | None) -> None:
    """Raise an HTTP error unless the call is the operator's."""
    # Browsers say which site a request comes from, and scripts say nothing.
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site:
        foreign = site not in ("same-origin", "none")
    else:
        foreign = origin is not None and origin.partition("://")[2] != request.host
    if foreign:
        raise web.HTTPForbidden(text="another site's page may not call the admin API")

    if token is None:
        # A hostile page can point its own name at 127.0.0.1, but cannot change the Host it sends.
        host = request.headers.get("Host", "localhost").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not is_loopback(name):
            raise web.HTTPForbidden(
                text="call the admin API as localhost or 127.0.0.1, or else set admin.token"
            )
        return
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())
    if scheme.lower() != "bearer" or not matches:
        raise web.HTTPUnauthorized(
            text="send the admin token as `Authorization: Bearer TOKEN`",
            headers={"WWW-Authenticate": 'Bearer realm="ringproxy"'},
        )

"""Which pools of caches a purge can reach. One that is sent by other routes may miss a pool."""

import json

from xxhash import xxh3_64_hexdigest

from config.settings import Settings


def routings_of(settings: Settings) -> dict[str, str]:
    """A digest for each listener that leads to any caches, by its address."""
    caches = {name for name, pool in settings.all_pools.items() if pool.uses("purge.")}
    routes = [
        (route.host, bool(route.path), route.pool in caches and route.pool)
        for route in settings.routes
        if route.pool in caches or not route.path
    ]
    digest = xxh3_64_hexdigest(json.dumps(routes).encode())
    return {
        str(listener.listen): f"{digest}/{listener.pool if listener.pool in caches else ''}"
        for listener in settings.all_listeners.values()
        if listener.protocol == "http"
        and (listener.pool in caches or any(pool for _, _, pool in routes))
    }

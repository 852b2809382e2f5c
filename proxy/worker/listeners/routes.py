"""Choosing the pool for a request."""

from proxy.worker.exchanges.exchange import Opener
from proxy.worker.pools.pool import Pool


class Destination:
    """A pool, as one listener's clients reach it."""

    def __init__(self, pool: Pool, opener: Opener) -> None:
        self.pool = pool
        self.open = opener


class Routes:
    def __init__(self, default: Destination) -> None:
        self.default = default

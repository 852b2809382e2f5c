"""The one place in a worker that knows the kinds of pool, and which exchange each one opens."""

from proxy.ipc.config import PoolConfig, StorePoolConfig
from proxy.protocols.http1.parser import is_standard_method
from proxy.protocols.http1.purges import is_under
from proxy.protocols.http1.request import Request
from proxy.worker.context import Context
from proxy.worker.exchanges.exchange import Client, Exchange
from proxy.worker.exchanges.forward import Forward
from proxy.worker.exchanges.handoff import Handoff
from proxy.worker.exchanges.purge import Purge, UnlistedPurge
from proxy.worker.exchanges.store import Get, Put
from proxy.worker.listeners.routes import Destination
from proxy.worker.pools.http_pool import HttpPool
from proxy.worker.pools.pool import Pool
from proxy.worker.pools.store_pool import StorePool


def build_pool(name: str, config: PoolConfig, context: Context) -> Pool:
    if isinstance(config, StorePoolConfig):
        return StorePool(name, context)
    return HttpPool(name, context)


def suits(pool: Pool, config: PoolConfig) -> bool:
    """Whether a pool's keys would mean the same under these settings."""
    if isinstance(pool, StorePool) and isinstance(config, StorePoolConfig):
        return (pool.config.protocol, pool.config.key_prefix) == (
            config.protocol,
            config.key_prefix,
        )
    return not (isinstance(pool, StorePool) or isinstance(config, StorePoolConfig))


def destination(pool: Pool, purge_methods: frozenset[bytes]) -> Destination:
    """For the pool's present settings. `purge_methods` are those of every pool."""
    if isinstance(pool, StorePool):
        return _Stores(pool)
    assert isinstance(pool, HttpPool)
    return _Caches(pool, purge_methods)


class Handoffs(Destination):
    def __init__(self, pool: Pool) -> None:
        assert isinstance(pool, HttpPool)
        Destination.__init__(self, pool, None)
        self._pool = pool

    def open(self, client: Client, request: Request) -> Exchange:
        return Handoff(client, request, self._pool)


class _Stores(Destination):
    def __init__(self, pool: StorePool) -> None:
        Destination.__init__(self, pool, None)
        self._pool = pool

    def open(self, client: Client, request: Request) -> Exchange:
        if request.method == b"GET" or request.rules.is_head:
            return Get(client, request, self._pool)
        return Put(client, request, self._pool)


class _Caches(Destination):
    def __init__(self, pool: HttpPool, purge_methods: frozenset[bytes]) -> None:
        methods, self._paths = pool.config.purge_methods, pool.config.purge_paths
        Destination.__init__(self, pool, pool if methods or self._paths else None)
        self._pool = pool
        only_for_purges = {b"PURGE", *[m for m in purge_methods if not is_standard_method(m)]}
        self._unlisted = only_for_purges - methods
        self._special = only_for_purges | methods

    def open(self, client: Client, request: Request) -> Exchange:
        if request.method in self._special:
            if request.method in self._unlisted:
                return UnlistedPurge(client, request, self._pool)
            return Purge(client, request, self._pool)
        if self._paths and is_under(request.target, self._paths):
            return Purge(client, request, self._pool)
        return Forward(client, request, self._pool)

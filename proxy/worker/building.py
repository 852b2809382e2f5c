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
        return _stores(pool)
    assert isinstance(pool, HttpPool)
    return _caches(pool, purge_methods)


def handoff_destination(pool: Pool) -> Destination:
    assert isinstance(pool, HttpPool)
    return Destination(pool, lambda client, request: Handoff(client, request, pool), None)


def _stores(pool: StorePool) -> Destination:
    def open_exchange(client: Client, request: Request) -> Exchange:
        if request.method == b"GET" or request.rules.is_head:
            return Get(client, request, pool)
        return Put(client, request, pool)

    return Destination(pool, open_exchange, None)


def _caches(pool: HttpPool, purge_methods: frozenset[bytes]) -> Destination:
    methods, paths = pool.config.purge_methods, pool.config.purge_paths
    unlisted = {b"PURGE", *(m for m in purge_methods if not is_standard_method(m))} - methods
    special = methods | unlisted

    def open_exchange(client: Client, request: Request) -> Exchange:
        if request.method in special:
            if request.method in unlisted:
                return UnlistedPurge(client, request, pool)
            return Purge(client, request, pool)
        if paths and is_under(request.target, paths):
            return Purge(client, request, pool)
        return Forward(client, request, pool)

    return Destination(pool, open_exchange, pool if methods or paths else None)

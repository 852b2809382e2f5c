"""The one place in the supervisor that asks which backend a pool has."""

from dataclasses import asdict

from config.settings import Settings
from proxy.ipc.config import HttpPoolConfig, PoolConfig, StorePoolConfig
from proxy.protocols.http1.addresses import Networks
from proxy.protocols.http1.forwarding import Forwarding
from proxy.supervisor.context import PoolContext
from proxy.supervisor.pools.http_pool import HttpPool
from proxy.supervisor.pools.pool import Pool
from proxy.supervisor.pools.store_pool import StorePool
from proxy.supervisor.state.homes import LocalHome
from proxy.supervisor.stores.clients import login_of
from proxy.supervisor.tls import client_context
from proxy.supervisor.workers.workers import Workers


def build_pool(context: PoolContext, workers: Workers, home: LocalHome) -> Pool:
    settings = context.settings
    if settings.backend == "http":
        return HttpPool(context, workers, home)
    return StorePool(context, workers, home)


def pool_config(name: str, instance: Settings, via: bytes) -> PoolConfig:
    """What a worker builds its end of the pool from. Raise StartError if a file won't do."""
    settings = instance.all_pools[name]
    upstream, purge = settings.upstream, settings.purge
    if upstream.ca_file:
        client_context(instance.of_pool(name, "upstream.ca_file"), upstream.ca_file)
    common = PoolConfig(
        node_header=f"\r\n{instance.node_header}: ".encode() if instance.node_header else b"",
        ca_file=upstream.ca_file,
        connect_timeout=upstream.connect_timeout,
        read_timeout=upstream.read_timeout,
        silence_timeout=settings.health.timeout,
    )
    if settings.backend != "http":
        return StorePoolConfig(
            **asdict(common),
            protocol=settings.backend,
            key_prefix=settings.store.key_prefix.encode(),
            max_value=int(settings.store.max_value_bytes),
            login=login_of(settings),
            allow_flush=settings.store.allow_flush,
            trust_scripts=settings.store.trust_scripts,
            split_transactions=settings.store.split_transactions,
        )
    return HttpPoolConfig(
        **asdict(common),
        keys=settings.key,
        ignored_parameters=settings.query.ignore,
        sorts_query=settings.query.sort,
        forwarding=Forwarding((upstream.host or "").encode(), via if upstream.via else b""),
        idle_timeout=upstream.idle_timeout,
        queue_timeout=upstream.queue_timeout,
        max_connections=upstream.max_connections,
        attempts=upstream.attempts,
        failover=upstream.failover,
        balance_factor=settings.ring.balance_factor or 0.0,
        zone=instance.zone or "",
        hands_off=settings.handoff.listen is not None,
        purgers=Networks(purge.allow),
        purge_setting=instance.of_pool(name, "purge.allow"),
        purge_methods=frozenset(map(str.encode, purge.methods)),
        purge_paths=tuple(map(str.encode, purge.paths)),
        purge_ok=frozenset(purge.ok),
        repeats_purges=bool(purge.repeat_after) and instance.allows_purges,
    )

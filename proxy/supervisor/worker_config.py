"""From the operator's settings to a worker's."""

from config.settings import Settings
from proxy.ipc.config import ClientConfig, ListenerConfig, Route, WorkerConfig
from proxy.protocols.http1.addresses import Networks
from proxy.supervisor.pools.building import pool_config
from proxy.supervisor.routing import routings_of
from proxy.supervisor.tls import read_certificate, read_certificates

MAX_HELD_BYTES = 256 << 20


def worker_config(settings: Settings, file_limit: int, via: bytes) -> WorkerConfig:
    """Raise StartError if a file that the settings name cannot be used."""
    downstream, pools = settings.downstream, settings.all_pools
    methods = (m for pool in pools.values() if pool.uses("purge.") for m in pool.purge.methods)
    values = (int(pool.store.max_value_bytes) for pool in pools.values())
    return WorkerConfig(
        clients=ClientConfig(
            head_timeout=downstream.head_timeout,
            body_timeout=downstream.body_timeout,
            idle_timeout=downstream.idle_timeout,
            # Some descriptors are left for connections to nodes.
            max_connections=min(downstream.max_connections, file_limit * 3 // 4),
            trusted=Networks(settings.trusted_proxies),
            purge_methods=frozenset(map(str.encode, methods)),
        ),
        listeners=_listeners(settings),
        routes=tuple(
            Route(
                tuple(map(str.encode, route.host)), tuple(map(str.encode, route.path)), route.pool
            )
            for route in settings.routes
        ),
        pools={name: pool_config(name, settings, via) for name in pools},
        access_log=settings.access_log is not None,
        max_held_bytes=max(MAX_HELD_BYTES, 4 * max(values)),
    )


def check_files(settings: Settings) -> None:
    """Raise StartError if a TLS file that the settings name cannot be used."""
    worker_config(settings, 0, b"")
    if settings.admin.tls:
        read_certificate("admin.tls", settings.admin.tls)


def _listeners(settings: Settings) -> dict[str, ListenerConfig]:
    routings = routings_of(settings)
    listeners = {
        str(listener.listen): ListenerConfig(
            listener.pool,
            read_certificates(f"{prefix}tls", listener.tls),
            listener.proxy_protocol,
            routings.get(str(listener.listen), ""),
            protocol=listener.protocol,
            password=listener.password.get_secret_value().encode() if listener.password else b"",
        )
        for prefix, listener in settings.all_listeners.items()
    }
    for name, pool in settings.all_pools.items():
        if pool.handoff.listen:
            listeners[str(pool.handoff.listen)] = ListenerConfig(name, is_handoff=True)
    return listeners

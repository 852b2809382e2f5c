"""From the operator's settings to a worker's."""

import secrets

from config.sections import TlsSettings
from config.settings import Settings
from proxy.ipc.messages import WorkerConfig
from proxy.net.dialing import Login
from proxy.net.tls import Certificate
from proxy.protocols.http1.addresses import Networks
from proxy.protocols.http1.forwarding import Forwarding


def certificate_of(tls: TlsSettings | None) -> Certificate | None:
    return Certificate(tls.cert, tls.key) if tls else None


def login_of(settings: Settings) -> Login:
    store = settings.store
    password = store.password.get_secret_value() if store.password else ""
    prefix = store.key_prefix.encode() if settings.moves_keys else b""
    return Login(store.username or "", password, store.database, prefix)


def worker_config(settings: Settings, file_limit: int) -> WorkerConfig:
    downstream, upstream = settings.downstream, settings.upstream
    return WorkerConfig(
        keys=settings.key,
        ignored_parameters=settings.query.ignore,
        sorts_query=settings.query.sort,
        forwarding=Forwarding(
            trusted=Networks(settings.trusted_proxies),
            host=(upstream.host or "").encode(),
            # A name of its own lets an instance tell a loop from a chain of proxies.
            via=f"ringproxy-{secrets.token_hex(4)}".encode() if upstream.via else b"",
            scheme=b"https" if settings.tls else b"http",
            listen=str(settings.listen).encode(),
        ),
        node_header=settings.node_header,
        certificate=certificate_of(settings.tls),
        ca_file=upstream.ca_file,
        access_log=settings.access_log is not None,
        head_timeout=downstream.head_timeout,
        body_timeout=downstream.body_timeout,
        client_idle_timeout=downstream.idle_timeout,
        # Some descriptors are left for connections to nodes.
        max_clients=min(downstream.max_connections, file_limit * 3 // 4),
        connect_timeout=upstream.connect_timeout,
        read_timeout=upstream.read_timeout,
        node_idle_timeout=upstream.idle_timeout,
        queue_timeout=upstream.queue_timeout,
        max_node_connections=upstream.max_connections,
        attempts=upstream.attempts,
        failover=upstream.failover,
        silence_timeout=settings.health.timeout,
        balance_factor=settings.ring.balance_factor or 0,
        purgers=Networks(settings.purge.allow),
        purge_methods=frozenset(map(str.encode, settings.purge.methods)),
        purge_paths=tuple(map(str.encode, settings.purge.paths)),
        repeats_purges=bool(settings.purge.allow and settings.purge.repeat_after),
        backend=settings.backend,
        key_prefix=settings.store.key_prefix.encode(),
        max_value=int(settings.store.max_value_bytes),
        login=login_of(settings),
    )

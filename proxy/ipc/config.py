"""The settings that a worker needs, as plain values: it does not load pydantic."""

from dataclasses import dataclass, field
from pathlib import Path

from proxy.ipc.reach import FormerReach
from proxy.net.dialing import Login
from proxy.net.tls import Certificate
from proxy.protocols.http1.addresses import Networks
from proxy.protocols.http1.forwarding import Forwarding


@dataclass(frozen=True)
class ClientConfig:
    head_timeout: float
    body_timeout: float
    idle_timeout: float
    max_connections: int
    trusted: Networks
    purge_methods: frozenset[bytes]  # those of every pool, which the parser must let through


@dataclass(frozen=True)
class ListenerConfig:
    pool: str
    certificates: tuple[Certificate, ...] = ()
    proxy_protocol: bool = False
    routing: str = ""  # a digest of which caches it leads to
    is_handoff: bool = False
    protocol: str = "http"
    password: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Route:
    """Having no hosts, or no paths, it matches any."""

    hosts: tuple[bytes, ...]
    paths: tuple[bytes, ...]
    pool: str


@dataclass(frozen=True)
class PoolConfig:
    node_header: bytes  # what goes before a node's name in a response, if that is wanted
    ca_file: Path | None
    connect_timeout: float
    read_timeout: float
    silence_timeout: float


@dataclass(frozen=True)
class HttpPoolConfig(PoolConfig):
    keys: tuple[str, ...]
    ignored_parameters: tuple[str, ...]
    sorts_query: bool
    forwarding: Forwarding
    idle_timeout: float
    queue_timeout: float
    max_connections: int
    attempts: int
    failover: bool
    balance_factor: float  # 0 for no bound
    zone: str  # the instance's, if it has one
    hands_off: bool
    purgers: Networks
    purge_setting: str  # the one that lists them
    purge_methods: frozenset[bytes]
    purge_paths: tuple[bytes, ...]
    purge_ok: frozenset[int]
    repeats_purges: bool


@dataclass(frozen=True)
class StorePoolConfig(PoolConfig):
    protocol: str
    key_prefix: bytes
    max_value: int
    login: Login
    allow_flush: bool
    split_transactions: bool
    trust_scripts: bool


@dataclass(frozen=True)
class WorkerConfig:
    clients: ClientConfig
    listeners: dict[str, ListenerConfig]  # by address
    routes: tuple[Route, ...]
    pools: dict[str, PoolConfig]
    access_log: bool
    max_held_bytes: int
    former_routes: dict[str, tuple[FormerReach, ...]] = field(default_factory=dict)  # by pool

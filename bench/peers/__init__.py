"""The proxies that are compared, each set up for the same job on one core.

The job, unless a case says otherwise: hash the whole URI, keep connections open on both sides,
add X-Forwarded-For, pass over a node that is down, and log nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from bench.cases import Case
from bench.peers.caddy import Caddy
from bench.peers.haproxy import HAProxy
from bench.peers.nginx import build_nginx, nginx_config
from bench.peers.ringproxy import build_previous, build_ringproxy
from tests.support.processes import Server, require, ringproxy_command

__all__ = ["PEERS", "Peer", "build_ringproxy", "nginx_config"]


@dataclass(frozen=True)
class Peer:
    """`build` takes the nodes' addresses, the case and the core to run on.

    `nearest` gives the case as this peer can run it, or None if it cannot.
    """

    name: str
    build: Callable[[list[str], Case, int], Server]
    nearest: Callable[[Case], Case | None]
    version_command: Callable[[], list[str]]


def _memcached_for_redis(case: Case) -> Case | None:
    if case.backend != "http" and case.upload_bytes:
        return None  # nginx only reads from memcached.
    return replace(case, backend="memcached") if case.backend == "redis" else case


def _http_on_own_ring(case: Case) -> Case | None:
    return case if case.backend == "http" and case.placement == "default" else None


PEERS = {
    peer.name: peer
    for peer in [
        Peer(
            "ringproxy", build_ringproxy, lambda case: case, lambda: ringproxy_command("--version")
        ),
        Peer(
            "nginx",
            build_nginx,
            _memcached_for_redis,
            lambda: [require("nginx", "nginx-light"), "-v"],
        ),
        Peer("0.1.0", build_previous, lambda case: case, lambda: ["echo", "ringproxy 0.1.0"]),
        Peer("haproxy", HAProxy, _http_on_own_ring, lambda: [require("haproxy", "haproxy"), "-v"]),
        Peer("caddy", Caddy, _http_on_own_ring, lambda: [require("caddy", "caddy"), "version"]),
    ]
}

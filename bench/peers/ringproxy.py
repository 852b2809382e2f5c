"""ringproxy, with its defaults for all that a case does not name."""

import json

from bench.cases import Case
from bench.peers.common import certificate
from bench.stores import KEY_PREFIX
from tests.support.processes import REPOSITORY
from tests.support.proxy import Proxy
from tests.support.releases import check_out


def build_ringproxy(nodes: list[str], case: Case, cpu: int) -> Proxy:
    proxy = Proxy(
        {f"node{n}": address for n, address in enumerate(nodes)},
        cpus=cpu,
        workers=1,
        node_header=None,
        backend=case.backend,
        ring={"placement": case.placement},
    )
    if case.backend == "http":
        proxy.configure(key=case.template, **json.loads(case.settings))
    else:
        proxy.configure(store={"key_prefix": KEY_PREFIX})
    if case.interpreted:
        proxy.env = {"PYTHONPATH": str(REPOSITORY)}
    if case.routes:
        proxy.configure(**_pools_and_routes(proxy.settings["nodes"], case))
    if case.behind_balancer:
        proxy.configure(trusted_proxies="127.0.0.1")
    if case.tls:
        proxy.configure(tls=certificate(proxy.directory))
    if case.access_log:
        proxy.configure(access_log=str(proxy.directory / "access.log"))
    return proxy


def _pools_and_routes(nodes: object, case: Case) -> dict[str, object]:
    """Every route gets requests, and some need an exact or a wildcard host as well as a path."""
    names = ["default", *(f"pool{n}" for n in range(1, case.pools))]
    hosts = ([], case.all_fields["Host"], "*.example.test")
    routes = [
        {"host": hosts[n % 3], "path": f"/objects/{n}/", "pool": names[n % case.pools]}
        for n in range(case.routes)
    ]
    return {"pools": {name: {"nodes": nodes} for name in names[1:]}, "routes": routes}


def build_previous(nodes: list[str], case: Case, cpu: int) -> Proxy:
    """The last release, from this repository's history."""
    proxy = build_ringproxy(nodes, case, cpu)
    proxy.env = {"PYTHONPATH": str(check_out("0.1.0", proxy.directory))}
    return proxy

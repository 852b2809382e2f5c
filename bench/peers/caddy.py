"""Caddy, set up for a case."""

import json
from typing import Any

from bench.cases import Case
from bench.peers.common import POOL_SIZE, certificate
from tests.support.processes import Server, require

_FIELDS = {"{host}": "Host", "{header:X-Tenant}": "X-Tenant", "{client_ip}": "X-Forwarded-For"}
# Caddy 2.6 has no policy that hashes these, so they are copied into a field that it then hashes.
_PLACEHOLDERS = {
    "{path}": "{http.request.uri.path}",
    "{query:id}": "{http.request.uri.query.id}",
    "{segment:2}": "{http.request.uri.path.1}",
    "{cookie:user}": "{http.request.cookie.user}",
}


class Caddy(Server):
    def __init__(self, nodes: list[str], case: Case, cpu: int) -> None:
        super().__init__(cpus=cpu)
        # Caddy would otherwise keep state in the user's home.
        home = str(self.directory)
        self.env = {"GOMAXPROCS": "1", "XDG_CONFIG_HOME": home, "XDG_DATA_HOME": home}
        server: dict[str, Any] = {
            "listen": [self.address],
            "protocols": ["h1"],
            "automatic_https": {"disable": True},
            "routes": [{"handle": _handlers(nodes, case)}],
        }
        apps: dict[str, Any] = {"http": {"servers": {"proxy": server}}}
        if case.tls:
            files = certificate(self.directory)
            pair = {"certificate": files["cert"], "key": files["key"]}
            apps["tls"] = {"certificates": {"load_files": [pair]}}
            server["tls_connection_policies"] = [{}]
        if case.access_log:
            server["logs"] = {}  # as JSON on stderr, which is a file
        config = {"admin": {"disabled": True}, "apps": apps}
        (self.directory / "caddy.json").write_text(json.dumps(config))

    def command(self) -> list[str]:
        return [require("caddy", "caddy"), "run", "--config", "caddy.json"]


def _handlers(nodes: list[str], case: Case) -> list[dict[str, Any]]:
    policy = {"policy": "uri_hash"}
    if case.template != "{uri}":
        policy = {"policy": "header", "field": _FIELDS.get(case.template, "X-Key")}
    proxy: dict[str, Any] = {
        "handler": "reverse_proxy",  # It adds X-Forwarded-For unasked.
        "upstreams": [{"dial": address} for address in nodes],
        "load_balancing": {"selection_policy": policy, "retries": 2},
        "transport": {
            "protocol": "http",
            "compression": False,
            "keep_alive": {"max_idle_conns_per_host": POOL_SIZE},
        },
    }
    if case.node_down:
        proxy["health_checks"] = {"passive": {"fail_duration": "10s", "max_fails": 1}}
    if case.behind_balancer:
        proxy["trusted_proxies"] = ["127.0.0.1/32"]
    if placeholder := _PLACEHOLDERS.get(case.template):
        return [{"handler": "headers", "request": {"set": {"X-Key": [placeholder]}}}, proxy]
    return [proxy]

"""The workloads that the throughput benchmark times."""

import random
from dataclasses import dataclass, replace
from functools import lru_cache
from ipaddress import IPv4Address
from typing import Literal

Fields = tuple[tuple[str, str], ...]

# No two requests have the same fields, so no proxy can get by on what it made of the last.
_PROGRAM: Fields = (
    ("Host", "www.example.test"),
    ("User-Agent", "shop-backend/2.4"),
    ("Accept", "*/*"),
    ("X-Request-Id", "req-KEY"),
)


@dataclass(frozen=True)
class Case:
    """A workload. Each differs from the defaults only in the fields that it is about.

    In `target` and `fields`, KEY stands for the part that changes from request to request.
    """

    name: str
    about: str = ""
    backend: Literal["http", "memcached", "redis"] = "http"
    response_bytes: int = 1024
    like_varnish: bool = False  # Varnish's fields, and `response_bytes` is only the median
    upload_bytes: int = 0
    target: str = "/objects/KEY"
    fields: Fields = ()
    like_program: bool = True  # If not, `fields` and Host are all.
    connections: int = 64
    pause_ms: int = 0  # on each connection, between a response and the next request
    timeout_seconds: int = 2
    tls: bool = False
    nodes: int = 4
    pools: int = 1  # each with all of the nodes; HAProxy and Caddy have one
    routes: int = 0
    node_down: bool = False
    template: str = "{uri}"
    placement: Literal["default", "nginx", "ketama"] = "default"
    access_log: bool = False
    settings: str = "{}"  # more of ringproxy's, as JSON; the peers have nothing like them
    interpreted: bool = False  # ringproxy runs from the checkout, and not from the wheel
    keys: int = 100_000
    seed: int = 0
    warm_up_seconds: float = 0.15

    @property
    def method(self) -> str:
        return "PUT" if self.upload_bytes else "GET"

    @property
    def all_fields(self) -> dict[str, str]:
        length = {"Content-Length": str(self.upload_bytes)} if self.upload_bytes else {}
        return dict(_PROGRAM if self.like_program else _PROGRAM[:1]) | dict(self.fields) | length

    @property
    def has_large_bodies(self) -> bool:
        return self.like_varnish or max(self.response_bytes, self.upload_bytes) > 16 << 10

    @property
    def behind_balancer(self) -> bool:
        """wrk has one address, so it plays a balancer that names a client in each request."""
        return self.template == "{client_ip}"

    def key_values(self) -> list[str]:
        """What takes the place of KEY."""
        keys = _key_values(self.keys, self.seed, self.behind_balancer)
        return [f"{int(key) % self.routes}/{key}" for key in keys] if self.routes else keys


@lru_cache(maxsize=1)
def _key_values(count: int, seed: int, addresses: bool) -> list[str]:
    # Scattered, since a weak hash could fare oddly on consecutive keys.
    numbers = random.Random(seed).sample(range(1 << 24, 224 << 24), count)
    return [str(IPv4Address(number)) if addresses else f"{number:010}" for number in numbers]


# With Host, there are 15. Two of them vary, as they do among real users.
_BROWSER: Fields = (
    ("Connection", "keep-alive"),
    ("sec-ch-ua-platform", '"Windows"'),
    (
        "User-Agent",
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) "
        "Chrome/131.0.0.0 Safari/537.36",
    ),
    ("sec-ch-ua", '"Google Chrome";v="131", "Chromium";v="131", "Not_A Brand";v="24"'),
    ("sec-ch-ua-mobile", "?0"),
    ("Accept", "image/avif,image/webp,image/apng,image/svg+xml,image/*,*/*;q=0.8"),
    ("Sec-Fetch-Site", "same-origin"),
    ("Sec-Fetch-Mode", "no-cors"),
    ("Sec-Fetch-Dest", "image"),
    ("Referer", "https://www.example.test/articles/KEY"),
    ("Accept-Encoding", "gzip, deflate, br, zstd"),
    ("Accept-Language", "en-GB,en;q=0.9,de;q=0.8"),
    ("Priority", "i"),
    ("Cookie", "theme=dark; _ga=GA1.2.1194621839.1733412345; user=KEY; consent=yes"),
)


def _keyed(
    name: str, template: str, target: str = "/objects/KEY", *fields: tuple[str, str]
) -> Case:
    return Case(name, f"key {template}", template=template, target=target, fields=fields)


def _stored(name: str, backend: Literal["memcached", "redis"], connections: int) -> Case:
    about = f"{backend}, {connections} connection{'s' if connections > 1 else ''}"
    return Case(name, about, backend=backend, connections=connections, keys=25_000)


def _written(name: str, backend: Literal["memcached", "redis"], connections: int) -> Case:
    case = _stored(name, backend, connections)
    return replace(case, about=f"1 KiB PUTs, {case.about}", upload_bytes=1024)


CASES = {
    case.name: case
    for case in [
        Case("1k", "1 KiB responses"),
        Case("interpreted", "the same, not compiled", interpreted=True),
        Case("70k", "70 KiB responses", response_bytes=70 << 10),
        Case("100k", "100 KiB responses", response_bytes=100 << 10),
        # Few connections, since responses that are under way at the end are not counted.
        Case("10m", "10 MiB responses, 8 connections", response_bytes=10 << 20, connections=8),
        # Few keys, since wrk holds each request whole.
        Case("upload", "100 KiB uploads", upload_bytes=100 << 10, response_bytes=2, keys=256),
        Case("browser", "a browser's 15 fields", fields=_BROWSER, like_program=False),
        Case("varnish", "Varnish's fields, varied sizes", like_varnish=True, response_bytes=4096),
        Case("c1", "1 connection", connections=1),
        Case("c1000", "1,000 connections", connections=1000, warm_up_seconds=0.75),
        Case("close", "a connection per request", fields=(("Connection", "close"),)),
        Case("tls", "TLS 1.3", tls=True),
        Case(
            "handshake", "a TLS connection per request", tls=True, fields=(("Connection", "close"),)
        ),
        Case("n1000", "1,000 nodes", nodes=1000, warm_up_seconds=2),
        Case("down", "1 node of 4 down", node_down=True, warm_up_seconds=0.75),
        Case("log", "access log on", access_log=True),
        _keyed("path", "{path}", "/objects/KEY?v=3"),
        _keyed("query", "{query:id}", "/objects/find?v=3&id=KEY&lang=en"),
        _keyed("segment", "{segment:2}", "/objects/KEY/small.jpg"),
        _keyed("host", "{host}", "/objects/KEY", ("Host", "KEY.example.test")),
        _keyed("header", "{header:X-Tenant}", "/objects/KEY", ("X-Tenant", "KEY")),
        _keyed("cookie", "{cookie:user}", "/objects/KEY", ("Cookie", "theme=dark; user=KEY; a=1")),
        _keyed("ip", "{client_ip}", "/objects/KEY", ("X-Forwarded-For", "KEY")),
        Case(
            "tracking",
            "`query.ignore` and `query.sort`",
            target="/objects/find?v=3&utm_source=news&id=KEY&gclid=Cj0KCQ&lang=en",
            settings='{"query": {"ignore": "utm_*, gclid, fbclid", "sort": true}}',
        ),
        Case("pools", "20 pools and 50 routes", pools=20, routes=50, warm_up_seconds=0.75),
        Case("purge-paths", "`purge.paths` set", settings='{"purge": {"paths": "/purge/"}}'),
        Case("ring-nginx", "the nginx placement", placement="nginx"),
        Case("ring-ketama", "the ketama placement", placement="ketama"),
        _stored("mc", "memcached", 64),
        _stored("mc512", "memcached", 512),
        _stored("redis", "redis", 64),
        _stored("redis512", "redis", 512),
        _written("mc-put", "memcached", 64),
        _written("mc-put1", "memcached", 1),
        _written("redis-put", "redis", 64),
        _written("redis-put1", "redis", 1),
    ]
}

"""Choosing the pool for a request, by its host and its path."""

import re
import time
from collections.abc import Callable, Sequence
from typing import Final

from proxy.ipc.config import Route
from proxy.protocols.http1.addresses import host_name
from proxy.protocols.http1.request import Request
from proxy.worker.exchanges.exchange import Client, Exchange
from proxy.worker.pools.http_pool import HttpPool
from proxy.worker.pools.pool import Pool

MAX_REMEMBERED_HOSTS: Final = 10_000


class Destination:
    """A pool, as one listener's clients reach it. `purged` is the same, if it takes purges."""

    def __init__(self, pool: Pool, purged: HttpPool | None) -> None:
        self.pool = pool
        self.purged = purged

    def open(self, client: Client, request: Request) -> Exchange:
        """The exchange that suits the request."""
        raise NotImplementedError


class _Paths:
    """The routes that one host can take."""

    def __init__(self, by_prefix: dict[bytes, Destination], rest: Destination) -> None:
        self.by_prefix = by_prefix
        self.rest = rest
        # Of the choices that fit, a pattern takes the first.
        self.match: Callable[[bytes], re.Match[bytes] | None] | None = (
            re.compile(b"|".join(map(re.escape, by_prefix))).match if by_prefix else None
        )


class Routes:
    """The first route that matches wins, and the other requests go to the listener's pool."""

    def __init__(
        self, routes: Sequence[Route], destinations: dict[str, Destination], default: str
    ) -> None:
        self.default = destinations[default]
        self.has_choices = bool(routes)
        self._routes = routes
        self._destinations = destinations
        # The numbers of the routes that list each host, as it is written.
        self._named: dict[bytes, list[int]] = {}
        for number, route in enumerate(routes):
            for host in route.hosts or (b"*",):
                self._named.setdefault(host, []).append(number)
        self._by_numbers: dict[tuple[int, ...], _Paths] = {}
        self._by_host: dict[bytes, _Paths] = {}

    def find(self, request: Request) -> Destination:
        paths = self._paths_of(request.host)
        match = paths.match
        if match is not None and (found := match(request.target)):
            return paths.by_prefix[found[0]]
        return paths.rest

    def pools_to_purge(self, request: Request) -> list[HttpPool]:
        """A tag names no path, so the path is no guide. A purge with no host is for every site."""
        if request.host:
            paths = self._paths_of(request.host)
            reached = [paths.rest, *paths.by_prefix.values()]
        else:
            reached = [self.default, *(self._destinations[route.pool] for route in self._routes)]
        return [each.purged for each in dict.fromkeys(reached) if each.purged is not None]

    def former_pools(self, request: Request, listener: str) -> list[HttpPool]:
        host, now = host_name(request.host).decode(), time.time()
        return [
            each.purged
            for each in self._destinations.values()
            if each.purged is not None
            and any(
                was.listener == listener and was.until > now and was.includes(host)
                for was in each.pool.former_routes
            )
        ]

    def _paths_of(self, host: bytes) -> _Paths:
        return self._by_host.get(host) or self._work_out_paths(host)

    def _work_out_paths(self, host: bytes) -> _Paths:
        name = host_name(host)
        fitting = [*self._named.get(name, ()), *self._named.get(b"*", ())]
        dot = name.find(b".", max(1, len(name) - 254))
        while dot > 0:
            fitting += self._named.get(b"*" + name[dot:], ())
            dot = name.find(b".", dot + 1)
        numbers = tuple(sorted(fitting))
        if numbers not in self._by_numbers:
            self._by_numbers[numbers] = self._gather(numbers)
        if len(self._by_host) >= MAX_REMEMBERED_HOSTS:
            self._by_host.clear()
        if len(host) < 300:
            self._by_host[host] = self._by_numbers[numbers]
        return self._by_numbers[numbers]

    def _gather(self, numbers: tuple[int, ...]) -> _Paths:
        by_prefix: dict[bytes, Destination] = {}
        for number in numbers:
            route = self._routes[number]
            if not route.paths:
                return _Paths(by_prefix, self._destinations[route.pool])
            for prefix in route.paths:
                by_prefix.setdefault(prefix, self._destinations[route.pool])
        return _Paths(by_prefix, self.default)

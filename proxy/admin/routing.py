"""How a call of the admin API is declared. The same declaration serves it and documents it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from aiohttp import web
from pydantic import BaseModel

from config.pool import DEFAULT_POOL
from proxy.admin.models import PoolOptions
from proxy.supervisor.control import Control
from proxy.supervisor.errors import Invalid, NotFound
from proxy.supervisor.pools.pool import Pool
from proxy.supervisor.supervisor import Supervisor


@dataclass
class Call:
    """One request, with its `options` and `body` validated as its route declares."""

    control: Control
    request: web.Request
    options: Any = None
    body: Any = None

    @property
    def supervisor(self) -> Supervisor:
        return self.control.supervisor

    @cached_property
    def pool(self) -> Pool:
        """The one that the call is about."""
        pools, name = self.supervisor.pools.by_name, self.request.query.get("pool")
        if name is None:
            name = next(iter(pools)) if len(pools) == 1 else DEFAULT_POOL
            if name not in pools:
                raise Invalid(f"say which pool, with ?pool= or --pool: {', '.join(pools)}", "pool")
        elif name not in pools:
            raise NotFound(f"there is no pool named {name!r}; there are {', '.join(pools)}", "pool")
        return pools[name]

    @property
    def name(self) -> str:
        return self.request.match_info["name"]


Handler = Callable[[Call], Awaitable[BaseModel | web.Response]]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Route:
    """`options` models the query. `errors` lists the statuses that are particular to the call."""

    method: str
    path: str
    handler: Handler
    status: int = 200
    body: type[BaseModel] | None = None
    options: type[BaseModel] = PoolOptions
    errors: tuple[int, ...] = ()
    public: bool = False
    media_type: str = "application/json"

    @property
    def is_about_a_pool(self) -> bool:
        return issubclass(self.options, PoolOptions)


class Routes(list[Route]):
    def add(self, method: str, path: str, **details: Any) -> Callable[[H], H]:
        def register(handler: H) -> H:
            self.append(Route(method, path, handler, **details))
            return handler

        return register

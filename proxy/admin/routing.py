"""How a call of the admin API is declared. The same declaration serves it and documents it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from aiohttp import web
from pydantic import BaseModel

from config.pool import DEFAULT_POOL
from proxy.admin.models import NoOptions
from proxy.supervisor.pools.pool import Pool
from proxy.supervisor.supervisor import Supervisor


@dataclass(frozen=True)
class Call:
    """One request, with its `options` and `body` validated as its route declares."""

    supervisor: Supervisor
    request: web.Request
    options: Any
    body: Any

    @cached_property
    def pool(self) -> Pool:
        """The one that the call is about."""
        return self.supervisor.pools.by_name[DEFAULT_POOL]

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
    options: type[BaseModel] = NoOptions
    errors: tuple[int, ...] = ()
    public: bool = False
    media_type: str = "application/json"


class Routes(list[Route]):
    def add(self, method: str, path: str, **details: Any) -> Callable[[H], H]:
        def register(handler: H) -> H:
            self.append(Route(method, path, handler, **details))
            return handler

        return register

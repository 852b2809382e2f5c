"""The settings as a whole, and the rules that span their groups."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    Field,
    GetPydanticSchema,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from config.address import Address, parse_address
from config.front import (
    MAX_LISTENERS,
    MAX_ROUTES,
    Certificates,
    ListenerSettings,
    PoolName,
    RouteSettings,
)
from config.node import Zone
from config.pool import DEFAULT_POOL, MAX_POOLS, NamedPool, PoolSettings, given
from config.sections import (
    AdminSettings,
    DownstreamSettings,
    Section,
    ShutdownSettings,
    StateSettings,
)
from config.template import TOKEN
from config.types import (
    FilePath,
    ListenAddress,
    Networks,
    OrOff,
    matching,
    not_a_switch,
)

ENVIRONMENT_PREFIX = "RINGPROXY_"


def _stream_or_file(value: Any, as_file: ValidatorFunctionWrapHandler) -> Any:
    word = str(value).lower()
    if word.startswith("syslog:"):
        raise ValueError("cannot go to syslog; write a file's path, stdout or stderr")
    return {"stdout": "stdout", "-": "stdout", "stderr": "stderr"}.get(word) or as_file(value)


LogDestination = Annotated[
    Path | Literal["stdout", "stderr"],
    GetPydanticSchema(lambda _, handler: handler(FilePath)),
    WrapValidator(_stream_or_file),
    not_a_switch("write a file's path, stdout or stderr"),
]
FieldName = Annotated[
    str,
    not_a_switch("write a field's name, such as X-Ring-Node"),
    matching(
        f"(?i)(?!(content-length|transfer-encoding|connection)$){TOKEN}",
        "a field name of its own, such as X-Ring-Node",
    ),
]


class Settings(PoolSettings):
    listen: ListenAddress = parse_address("127.0.0.1:8080")
    tls: Certificates = ()
    proxy_protocol: bool = False
    listeners: Annotated[tuple[ListenerSettings, ...], Field(max_length=MAX_LISTENERS)] = ()
    routes: Annotated[tuple[RouteSettings, ...], Field(max_length=MAX_ROUTES)] = ()
    pools: Annotated[dict[PoolName, NamedPool], Field(max_length=MAX_POOLS)] = {}  # noqa: RUF012
    workers: Annotated[int, Field(ge=1, le=256)] | None = None  # None is `auto`
    zone: Zone | None = None
    node_header: OrOff[FieldName] = None
    trusted_proxies: Networks = ()
    access_log: OrOff[LogDestination] = None
    admin: AdminSettings = AdminSettings()
    state: StateSettings = Field({}, validate_default=True)
    downstream: DownstreamSettings = DownstreamSettings()
    shutdown: ShutdownSettings = ShutdownSettings()

    @field_validator("workers", mode="before")
    @classmethod
    def _auto(cls, value: Any) -> Any:
        return None if str(value).lower() == "auto" else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if DEFAULT_POOL in self.pools and (stray := next(self._given_for_pool(), None)):
            raise ValueError(f"{stray}: describes the pool default, as pools.default does; move it")
        if "" not in self.all_listeners and (self.tls or self.proxy_protocol):
            stray = "tls" if self.tls else "proxy_protocol"
            raise ValueError(f"{stray}: is for `listen`, which is not set; put it in the listener")
        for (one, address), (other, same) in itertools.combinations(self.addresses.items(), 2):
            if address.overlaps(same):
                both = address if str(address) == str(same) else f"on port {address.port}"
                raise ValueError(f"{one} and {other} are both {both}")
        pools = self.all_pools
        for prefix, entry in self._entrances.items():
            if entry.pool not in pools:
                known = ", ".join(pools)
                raise ValueError(
                    f"{prefix}pool: there is no pool named {entry.pool!r}, only {known}"
                )
        for prefix, listener in self.all_listeners.items():
            self._check_listener(prefix, listener)
        return self

    def _check_listener(self, prefix: str, listener: ListenerSettings) -> None:
        backend = self.all_pools[listener.pool].backend
        if listener.protocol not in ("http", backend):
            raise ValueError(
                f"{prefix}protocol: {listener.protocol} does not suit the pool {listener.pool}, "
                f"whose backend is {backend}"
            )
        key_prefix = self.all_pools[listener.pool].store.key_prefix
        if listener.protocol == "memcached" and re.search(r"[\0- \x7f]", key_prefix):
            raise ValueError(
                f"{prefix}protocol: memcached's commands cannot carry the spaces or control "
                f"characters in {self.of_pool(listener.pool, 'store.key_prefix')}"
            )
        if listener.proxy_protocol and not self.trusted_proxies:
            raise ValueError(f"{prefix}proxy_protocol: list the balancers in trusted_proxies")

    def _given_for_pool(self) -> Iterator[str]:
        return (n for n in given(self) if n.partition(".")[0] in PoolSettings.model_fields)

    @property
    def all_listeners(self) -> dict[str, ListenerSettings]:
        """By what their settings' names begin with, which is nothing for the top level's."""
        listed = {f"listeners[{n}].": listener for n, listener in enumerate(self.listeners)}
        if listed and "listen" not in self.model_fields_set:
            return listed
        own = ListenerSettings.model_construct(
            listen=self.listen, tls=self.tls, proxy_protocol=self.proxy_protocol
        )
        return {"": own} | listed

    @property
    def _entrances(self) -> dict[str, ListenerSettings | RouteSettings]:
        return {**self.all_listeners, **{f"routes[{n}].": r for n, r in enumerate(self.routes)}}

    @property
    def all_pools(self) -> dict[str, PoolSettings]:
        """With `default`, if the top level describes it or anything leads to it."""
        is_reached = any(entry.pool == DEFAULT_POOL for entry in self._entrances.values())
        if DEFAULT_POOL in self.pools or not (is_reached or any(self._given_for_pool())):
            return self.pools
        return {DEFAULT_POOL: self, **self.pools}

    @property
    def addresses(self) -> dict[str, Address]:
        """Every address to listen on, by the name of its setting."""
        addresses = {f"{prefix}listen": each.listen for prefix, each in self.all_listeners.items()}
        addresses["admin.listen"] = self.admin.listen
        for name, pool in self.all_pools.items():
            if pool.handoff.listen:
                addresses[self.of_pool(name, "handoff.listen")] = pool.handoff.listen
        return addresses

    @property
    def allows_purges(self) -> bool:
        """One pool's purge.allow can let a purge in for the others."""
        return any(pool.purge.allow for pool in self.all_pools.values())

    def of_pool(self, pool: str, setting: str) -> str:
        """The full name of one of a pool's settings."""
        return f"pools.{pool}.{setting}" if pool in self.pools else setting

    def warnings(self) -> Iterator[str]:
        """What is valid, but can hardly be meant."""
        reached = {entry.pool for entry in self._entrances.values()}
        for name, pool in self.all_pools.items():
            for warning in PoolSettings.warnings(pool):
                yield self.of_pool(name, warning)
            zones = {node.zone for node in pool.nodes} | {
                *((pool.discovery and pool.discovery.zones) or ())
            }
            reads_by_zone = self.zone and pool.ring.replicas > 1 and pool.uses("handoff.")
            if reads_by_zone and zones and self.zone not in zones:
                yield f"zone: the pool {name} has no node in the zone {self.zone}"
            if name == DEFAULT_POOL and name not in reached and name not in self.pools:
                setting = next(self._given_for_pool())
                yield f"{setting} is for the pool default, which gets no requests"
            elif name not in reached:
                yield f"no listener or route leads to the pool {name}"
        for prefix, listener in self.all_listeners.items():
            if not (
                listener.protocol == "http" or listener.password or listener.listen.is_loopback
            ):
                yield (
                    f"anyone who can reach {listener.listen} can read and write the pool "
                    f"{listener.pool}, since {prefix}password is not set"
                )
        for (one, first), (other, later) in itertools.combinations(enumerate(self.routes), 2):
            if first.pool != later.pool and first.hides(later):
                yield f"routes[{other}] is never used, since routes[{one}] matches first"
                return

    def differences(self, other: "Settings") -> list[str]:
        """The names of the settings that differ."""
        return list(_differences(self, other, ""))


def setting_names(section: type[Section] = Settings, prefix: str = "") -> Iterator[str]:
    """Every setting, with dots for nesting."""
    for name, field in section.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)]
        yield from setting_names(inner[0], f"{prefix}{name}.") if inner else [prefix + name]


def variable_for(setting: str) -> str:
    return ENVIRONMENT_PREFIX + setting.upper().replace(".", "__")


def _differences(ours: Any, theirs: Any, name: str) -> Iterator[str]:
    if isinstance(ours, Section) and isinstance(theirs, Section):
        for key, value in ours:
            yield from _differences(value, getattr(theirs, key), f"{name}.{key}".lstrip("."))
    elif isinstance(ours, dict):
        for key in ours | theirs:
            yield from _differences(ours.get(key), theirs.get(key), f"{name}.{key}")
    elif ours != theirs:
        yield name

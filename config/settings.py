"""The settings as a whole, and the rules that span their groups."""

import itertools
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
from config.pool import DEFAULT_POOL, PoolSettings
from config.sections import (
    AdminSettings,
    DownstreamSettings,
    Section,
    ShutdownSettings,
    StateSettings,
    TlsSettings,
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
    tls: TlsSettings | None = None
    workers: Annotated[int, Field(ge=1, le=256)] | None = None  # None is `auto`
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
        for (one, address), (other, same) in itertools.combinations(self.addresses.items(), 2):
            if str(address) == str(same):
                raise ValueError(f"{one} and {other} are both {address}")
        return self

    @property
    def all_pools(self) -> dict[str, PoolSettings]:
        return {DEFAULT_POOL: self}

    @property
    def addresses(self) -> dict[str, Address]:
        """Every address to listen on, by the name of its setting."""
        addresses = {"listen": self.listen, "admin.listen": self.admin.listen}
        return addresses | ({"handoff.listen": self.handoff.listen} if self.handoff.listen else {})

    def of_pool(self, pool: str, setting: str) -> str:
        """The full name of one of a pool's settings."""
        return setting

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
    elif ours != theirs:
        yield name

"""The front door: the listeners, and the routes that lead from them to the pools."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from config.address import fits
from config.pool import DEFAULT_POOL
from config.sections import Section, TlsSettings, UrlPath
from config.types import AnyCase, ListenAddress, Many, matching, not_a_switch

MAX_LISTENERS = 128
MAX_ROUTES = 1000
MAX_CERTIFICATES = 1000

PoolName = Annotated[
    str,
    matching(r"[a-z0-9][a-z0-9._-]{0,62}", "a name of up to 63 small letters, digits, ., - and _"),
]


def _one_or_several(
    value: Any, as_several: ValidatorFunctionWrapHandler, info: ValidationInfo
) -> Any:
    if isinstance(value, list | tuple):
        return as_several(value)
    return (TlsSettings.model_validate(value, context=info.context),)


Certificates = Annotated[
    tuple[TlsSettings, ...], Field(max_length=MAX_CERTIFICATES), WrapValidator(_one_or_several)
]


class ListenerSettings(Section):
    listen: ListenAddress
    protocol: Annotated[Literal["http", "memcached", "redis"], AnyCase] = "http"
    pool: PoolName = DEFAULT_POOL
    tls: Certificates = ()
    proxy_protocol: bool = False
    password: (
        Annotated[SecretStr, not_a_switch("write a secret, or leave the setting out")] | None
    ) = None

    @model_validator(mode="after")
    def _has_a_way_to_log_in(self) -> Self:
        if self.password and self.protocol == "http":
            raise ValueError("password: is for the protocols memcached and redis")
        return self


def _host_pattern(text: str) -> str:
    host = text.lower().removesuffix(".")
    if not re.fullmatch(r"(?a)\*|(\*\.)?[\w-]+(\.[\w-]+)*|\[[0-9a-f:.]+\]", host):
        raise ValueError(
            "must be a host name, such as example.com or *.example.com, in ASCII, "
            "with no scheme, port or path"
        )
    return host


def _path_prefix(prefix: str) -> str:
    if re.search(r"\*|\$$", prefix):
        raise ValueError("must be a prefix, such as /static/, and not a pattern")
    return prefix


class RouteSettings(Section):
    host: Many[Annotated[str, Field(max_length=255), AfterValidator(_host_pattern)]] = ()
    path: Many[Annotated[UrlPath, Field(max_length=1000), AfterValidator(_path_prefix)]] = ()
    pool: PoolName

    @model_validator(mode="after")
    def _matches_something(self) -> Self:
        if not (self.host or self.path):
            raise ValueError("give a host, a path or both; the rest go to the listener's pool")
        return self

    def hides(self, later: "RouteSettings") -> bool:
        """Whether this route takes every request that the other would."""
        hosts = all(
            any(fits(pattern, host) for pattern in self.host or "*") for host in later.host or "*"
        )
        return hosts and all(path.startswith(self.path or "/") for path in later.path or "/")

"""The groups of settings, with their defaults. docs/configuration.md describes them."""

import contextlib
import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyNetwork,
    SecretStr,
    model_validator,
)

from config.address import parse_address
from config.template import TOKEN
from config.types import AnyAddress, Count, FilePath, ListenAddress, Model, Seconds, SecondsOrZero
from ring import (
    DefaultPlacement,
    KetamaPlacement,
    NginxPlacement,
    Placement,
)


def _matching(pattern: str, requirement: str) -> AfterValidator:
    def check(value: str | SecretStr) -> str | SecretStr:
        text = value.get_secret_value() if isinstance(value, SecretStr) else value
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {requirement}")
        return value

    return AfterValidator(check)


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _no_host_bits(value: Any) -> Any:
    try:
        interface = ipaddress.ip_interface(value)
    except ValueError:
        return value  # The network's own validator names the fault.
    if int(interface.ip) != int(interface.network.network_address):
        raise ValueError(
            f"{interface} has host bits set; write {interface.network} for the network, "
            f"or {interface.ip} for the one address"
        )
    return value


OneOrMany = BeforeValidator(_one_or_many)
Networks = Annotated[
    tuple[Annotated[IPvAnyNetwork, BeforeValidator(_no_host_bits)], ...], OneOrMany
]
FieldName = Annotated[
    str,
    _matching(
        f"(?i)(?!(content-length|transfer-encoding|connection)$){TOKEN}",
        "a field name of its own, such as X-Ring-Node",
    ),
]


class Section(Model):
    """A group of settings. A key with nothing after it keeps its default."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


class RingSettings(Section):
    placement: Literal["default", "nginx", "ketama"] = "default"
    vnodes: Count = 4096
    key_hash: Literal["md5", "fnv1a_64"] = "md5"
    balance_factor: Annotated[float, Field(gt=1, le=1000)] | None = None

    @model_validator(mode="after")
    def _fits_the_placement(self) -> Self:
        for name, placement in (("vnodes", "default"), ("key_hash", "ketama")):
            changed = getattr(self, name) != type(self).model_fields[name].default
            if changed and self.placement != placement:
                raise ValueError(f"{name} applies only to the {placement} placement")
        return self

    def build_placement(self) -> Placement:
        if self.placement == "nginx":
            return NginxPlacement()
        if self.placement == "ketama":
            return KetamaPlacement(self.key_hash)
        return DefaultPlacement(self.vnodes)


class TlsSettings(Section):
    cert: FilePath
    key: FilePath


class AdminSettings(Section):
    listen: ListenAddress = parse_address("127.0.0.1:8081")
    token: Annotated[SecretStr, _matching("[!-~]+", "printable ASCII, with no spaces")] | None = (
        None
    )
    tls: TlsSettings | None = None


class EtcdSettings(Section):
    endpoints: Annotated[tuple[AnyAddress, ...], OneOrMany, Field(min_length=1)] = (
        parse_address("http://127.0.0.1:2379"),
    )
    prefix: str = "/ringproxy"
    username: str | None = None
    password: SecretStr | None = None
    ca_file: FilePath | None = None
    tls: TlsSettings | None = None  # our own certificate, if etcd asks for one

    @model_validator(mode="after")
    def _whole_login(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("give both username and password, or neither")
        return self


class StateSettings(Section):
    etcd: EtcdSettings | None = None
    journal_entries: Count = 1_000_000
    path: FilePath = Field(Path("ringproxy.db"), validate_default=True)

    @property
    def token_path(self) -> Path:
        """Where the admin token is kept when the proxy has had to make one."""
        return self.path.with_suffix(".token")


def _nameserver(text: str) -> str:
    for form in (text, f"{text}:53", f"[{text}]:53"):
        with contextlib.suppress(ValueError):
            if (address := parse_address(form)).is_ip:
                return str(address)
    raise ValueError("must be an IP address, with or without a port")


class DiscoverySettings(Section):
    dns: AnyAddress | None = None
    srv: Annotated[str, _matching(r"(?a)[\w.-]+", "a DNS name, with no port")] | None = None
    nameservers: Annotated[tuple[Annotated[str, AfterValidator(_nameserver)], ...], OneOrMany] = ()
    interval: Seconds = 2
    grace: SecondsOrZero = 30

    @model_validator(mode="after")
    def _one_name(self) -> Self:
        if bool(self.dns) == bool(self.srv):
            raise ValueError("give either dns or srv")
        return self


class HealthSettings(Section):
    interval: Seconds = 1
    timeout: Seconds = 2
    path: Annotated[str, _matching("/[!-~]*", "a path that begins with /")] | None = None
    fall: Count = 2
    rise: Count = 2


class DownstreamSettings(Section):
    head_timeout: Seconds = 30
    body_timeout: Seconds = 60
    idle_timeout: Seconds = 75
    max_connections: Count = 50_000


class UpstreamSettings(Section):
    connect_timeout: Seconds = 1
    read_timeout: Seconds = 60
    idle_timeout: Seconds = 30
    queue_timeout: Seconds = 1
    max_connections: Count = 4096
    attempts: Count = 3
    failover: bool = True
    host: Annotated[str, _matching(r"(?a)[\w.:\[\]-]+", "a host name, or host:port")] | None = None
    via: bool = True
    ca_file: FilePath | None = None


class HandoffSettings(Section):
    listen: ListenAddress | None = None
    seconds: Seconds = 600
    ramp_seconds: SecondsOrZero = 0


class PurgeSettings(Section):
    allow: Networks = ()
    ok: Annotated[tuple[Annotated[int, Field(ge=200, le=599)], ...], OneOrMany] = (200, 204)
    timeout: Seconds = 2
    repeat_after: SecondsOrZero = 5


class StoreSettings(Section):
    key_prefix: Annotated[str, Field(max_length=100)] = "ringproxy:"
    max_value_bytes: Annotated[int, Field(ge=1, le=512 << 20)] = 16 << 20
    move_rate: Count = 10_000
    trust_snapshots: bool = False
    username: str | None = None
    password: SecretStr | None = None
    database: Annotated[int, Field(ge=0, le=2**31 - 1)] = 0


class ShutdownSettings(Section):
    delay: SecondsOrZero = 0
    timeout: SecondsOrZero = 30

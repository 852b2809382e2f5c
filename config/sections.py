"""The groups of settings, with their defaults. docs/configuration.md describes them."""

import contextlib
import ipaddress
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    PlainValidator,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from config.address import Address, parse_address, with_port
from config.node import Zone, read_address
from config.types import (
    AnyCase,
    Count,
    FilePath,
    ListenAddress,
    Many,
    Model,
    Networks,
    NotBoolean,
    OrOff,
    Seconds,
    SecondsOrZero,
    Size,
    Statuses,
    Text,
    matching,
    not_a_switch,
    split_at,
)
from ring import (
    DefaultPlacement,
    KetamaPlacement,
    NginxPlacement,
    Placement,
)

MAX_REPLICAS = 8

HostField = Annotated[
    str,
    not_a_switch("write a host name"),
    matching(r"(?a)[\w.:\[\]-]+", "a host name, or host:port"),
]
UrlPath = Annotated[Text, matching("/[!-~]*", "a path that begins with /")]


class Section(Model):
    """A group of settings. A key with nothing after it keeps its default."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


class RingSettings(Section):
    placement: Annotated[Literal["default", "nginx", "ketama"], AnyCase] = "default"
    vnodes: Count = 4096
    key_hash: Annotated[Literal["md5", "fnv1a_64"], AnyCase] = "md5"
    hash_tag: OrOff[Annotated[str, matching("[!-~]{2}", 'two characters, such as "{}"')]] = None
    replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS), NotBoolean] = 1
    balance_factor: OrOff[Annotated[float, Field(gt=1)]] = None

    @field_validator("hash_tag", mode="before")
    @classmethod
    def _unquoted_tag(cls, value: Any) -> Any:
        return "{}" if value == {} else "[]" if value == [] else value

    @field_validator("balance_factor")
    @classmethod
    def _not_a_percentage(cls, factor: float | None) -> float | None:
        if factor and factor >= 100:
            raise ValueError(f"is a ratio, not a percentage as in HAProxy; write {factor / 100:g}")
        return factor

    @model_validator(mode="after")
    def _fits_the_placement(self) -> Self:
        for name, placement in (("vnodes", "default"), ("key_hash", "ketama")):
            changed = getattr(self, name) != type(self).model_fields[name].default
            if changed and self.placement != placement:
                raise ValueError(f"{name} applies only to the {placement} placement")
        return self

    def build_placement(self) -> Placement:
        tag = self.hash_tag or ""
        if self.placement == "nginx":
            return NginxPlacement(tag)
        if self.placement == "ketama":
            return KetamaPlacement(self.key_hash, tag)
        return DefaultPlacement(self.vnodes, tag)


# With several stars, matching a client's long query could take minutes.
Glob = Annotated[
    str,
    matching(r"(?!\[|.*\*.*\*|.*[_-]\.\*)[^&=?#^(|\\]+", "a name, with at most one *, as in utm_*"),
]


class QuerySettings(Section):
    ignore: Many[Glob] = ()
    sort: bool = False


class TlsSettings(Section):
    cert: FilePath
    key: FilePath


class AdminSettings(Section):
    listen: ListenAddress = parse_address("127.0.0.1:8081")
    token: (
        Annotated[
            SecretStr,
            not_a_switch("write a secret, or leave the setting out"),
            matching("[!-~]+", "printable ASCII, with no spaces"),
        ]
        | None
    ) = None
    tls: TlsSettings | None = None


def _etcd_address(value: Any) -> Address:
    return parse_address(with_port(str(value), 2379))


class EtcdSettings(Section):
    endpoints: Annotated[
        tuple[Annotated[Address, PlainValidator(_etcd_address)], ...],
        Field(min_length=1),
        split_at(r"[,\s]+", unless="[@?]"),
    ] = (parse_address("http://127.0.0.1:2379"),)
    prefix: Text = "/ringproxy"
    username: Text | None = None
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

    def path_for(self, pool: str | None) -> Path:
        """Each pool has a file of its own. None is for the pool `default`."""
        return self.path.with_stem(f"{self.path.stem}.pool-{pool}") if pool else self.path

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


def _node_address(value: Any, info: ValidationInfo) -> Address:
    return parse_address(read_address(str(value), info))


def _network_or_host(value: Any) -> str:
    text = str(value).lower().removesuffix(".")
    if re.fullmatch(r"(?a)(?=.*[a-z])[\w.-]*\*?[\w.-]*", text):
        return text
    try:
        return str(ipaddress.ip_network(text))
    except ValueError:
        raise ValueError(
            "must be a network like 10.0.1.0/24, or a host name with at most one *"
        ) from None


class DiscoverySettings(Section):
    dns: Annotated[Address, PlainValidator(_node_address)] | None = None
    srv: Annotated[str, matching(r"(?a)[\w.-]+", "a DNS name, with no port")] | None = None
    nameservers: Many[Annotated[str, AfterValidator(_nameserver)]] = ()
    interval: Seconds = 2
    grace: SecondsOrZero = 30
    zones: dict[Zone, Many[Annotated[str, PlainValidator(_network_or_host)]]] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _one_name(self) -> Self:
        if bool(self.dns) == bool(self.srv):
            raise ValueError("give either dns or srv")
        for pattern in (each for patterns in self.zones.values() for each in patterns):
            if ("/" in pattern) != bool(self.dns):
                kind = "networks, since dns finds" if self.dns else "host names, since srv finds"
                raise ValueError(f"zones: list {kind} those, and not {pattern}")
        return self

    def zone_of(self, host: str) -> str | None:
        """For an IP address that `dns` has found, or a name that `srv` has."""

        def fits(pattern: str) -> bool:
            if self.dns:
                return ipaddress.ip_address(host) in ipaddress.ip_network(pattern)
            return fnmatchcase(host.lower(), pattern)

        return next((zone for zone, each in self.zones.items() if any(map(fits, each))), None)


class HealthSettings(Section):
    interval: Seconds = 1
    timeout: Seconds = 2
    path: OrOff[UrlPath] = None
    host: OrOff[HostField] = None
    ok: Statuses | None = None
    fall: Count = 2
    rise: Count = 2

    @model_validator(mode="after")
    def _has_a_request(self) -> Self:
        if (self.host or self.ok) and not self.path:
            raise ValueError("host and ok need health.path; without it, a probe only connects")
        return self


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
    host: OrOff[HostField] = None
    via: bool = True
    ca_file: FilePath | None = None


class HandoffSettings(Section):
    listen: OrOff[ListenAddress] = None
    seconds: Seconds = 600
    ramp_seconds: SecondsOrZero = 0


def _purge_method(text: str) -> str:
    if (method := text.upper()) in ("GET", "HEAD", "OPTIONS", "TRACE", "CONNECT"):
        raise ValueError(f"{method} cannot be a purge everywhere; list a prefix in purge.paths")
    return method


def _purge_path(prefix: str) -> str:
    if prefix == "/" or re.search(r"[*$^(]", prefix):
        raise ValueError("must be a prefix, such as /purge/, and not a pattern or the whole site")
    return prefix


PurgeMethod = Annotated[
    str,
    not_a_switch("list methods, or write [] for none"),
    matching(r"[A-Za-z_-]{1,20}", "a method, such as PURGE"),
    AfterValidator(_purge_method),
]


class PurgeSettings(Section):
    allow: Networks = ()
    methods: Many[PurgeMethod] = ("PURGE", "BAN", "PURGEKEYS", "URIBAN", "SOFTPURGE", "REFRESH")
    paths: Many[Annotated[UrlPath, AfterValidator(_purge_path)]] = ()
    ok: Statuses = (200, 204)
    timeout: Seconds = 2
    repeat_after: SecondsOrZero = 5


class StoreSettings(Section):
    key_prefix: Annotated[Text, Field(max_length=100)] = "ringproxy:"
    max_value_bytes: Annotated[Size, Field(ge=1, le=512 << 20)] = ByteSize(16 << 20)
    move_keys: bool | None = None  # None is for true, unless the prefix is empty
    move_rate: Count = 10_000
    allow_flush: bool = False
    split_transactions: bool = False
    trust_scripts: bool = False
    trust_snapshots: bool = False
    username: Text | None = None
    password: SecretStr | None = None
    database: Annotated[int, Field(ge=0, le=2**31 - 1)] = 0


class ShutdownSettings(Section):
    delay: SecondsOrZero = 0
    timeout: SecondsOrZero = 30

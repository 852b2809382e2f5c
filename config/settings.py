"""The settings as a whole, and the rules that span their groups."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from config.address import parse_address
from config.node import Nodes, NodeSpec, find_duplicate
from config.sections import (
    AdminSettings,
    DiscoverySettings,
    DownstreamSettings,
    HandoffSettings,
    HealthSettings,
    PurgeSettings,
    QuerySettings,
    RingSettings,
    Section,
    ShutdownSettings,
    StateSettings,
    StoreSettings,
    TlsSettings,
    UpstreamSettings,
)
from config.template import TOKEN, read_template
from config.types import (
    AnyCase,
    FilePath,
    ListenAddress,
    Networks,
    OrOff,
    as_list,
    matching,
    not_a_switch,
)
from ring import (
    RingError,
    check_weights,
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
Template = Annotated[str, AfterValidator(read_template)]

_HTTP_ONLY = (
    *("key", "query.", "handoff.", "purge.", "ring.balance_factor", "health.path"),
    *("upstream.host", "upstream.via", "upstream.attempts", "upstream.failover"),
    *("upstream.max_connections", "upstream.queue_timeout", "upstream.idle_timeout"),
)
_IRRELEVANT = {
    "http": ("store.",),
    "memcached": (
        *_HTTP_ONLY,
        "store.username",
        "store.password",
        "store.database",
        "store.trust_snapshots",
    ),
    "redis": _HTTP_ONLY,
}


class Settings(Section):
    listen: ListenAddress = parse_address("127.0.0.1:8080")
    tls: TlsSettings | None = None
    workers: Annotated[int, Field(ge=1, le=256)] | None = None  # None is `auto`
    backend: Annotated[Literal["http", "memcached", "redis"], AnyCase] = "http"
    key: Annotated[tuple[Template, ...], BeforeValidator(as_list)] = ("{uri}",)
    query: QuerySettings = QuerySettings()
    node_header: OrOff[FieldName] = None
    trusted_proxies: Networks = ()
    access_log: OrOff[LogDestination] = None
    nodes: Nodes[NodeSpec] = ()
    ring: RingSettings = RingSettings()
    admin: AdminSettings = AdminSettings()
    state: StateSettings = Field({}, validate_default=True)
    discovery: DiscoverySettings | None = None
    health: HealthSettings = HealthSettings()
    downstream: DownstreamSettings = DownstreamSettings()
    upstream: UpstreamSettings = UpstreamSettings()
    handoff: HandoffSettings = HandoffSettings()
    purge: PurgeSettings = PurgeSettings()
    store: StoreSettings = StoreSettings()
    shutdown: ShutdownSettings = ShutdownSettings()

    @field_validator("workers", mode="before")
    @classmethod
    def _auto(cls, value: Any) -> Any:
        return None if str(value).lower() == "auto" else value

    @field_validator("key", mode="before")
    @classmethod
    def _unquoted_template(cls, value: Any) -> Any:
        if isinstance(value, dict):
            raise ValueError('put the template in quotes, as in key: "{uri}"')
        return value

    @field_validator("nodes")
    @classmethod
    def _distinct(cls, nodes: tuple[NodeSpec, ...]) -> tuple[NodeSpec, ...]:
        if duplicate := find_duplicate(nodes):
            raise ValueError(duplicate)
        return nodes

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        listeners = {"listen": self.listen, "admin.listen": self.admin.listen}
        listeners |= {"handoff.listen": self.handoff.listen} if self.handoff.listen else {}
        for (one, address), (other, same) in itertools.combinations(listeners.items(), 2):
            if str(address) == str(same):
                raise ValueError(f"{one} and {other} are both {address}")
        for name in _given(self):
            if name.startswith(_IRRELEVANT[self.backend]):
                raise ValueError(f"{name}: does not apply to the {self.backend} backend")
        if self.discovery and self.nodes:
            raise ValueError("nodes: with discovery on, DNS alone lists the nodes")
        try:
            check_weights({n.name: n.weight for n in self.nodes}, self.ring.build_placement())
        except RingError as error:
            raise ValueError(f"nodes: {error}") from None
        return self

    @property
    def moves_keys(self) -> bool:
        """Whether the nodes are stores whose keys are known to be ours, to move and to sweep."""
        return self.backend != "http" and bool(self.store.key_prefix)

    @property
    def configured_nodes(self) -> tuple[NodeSpec, ...] | None:
        """None if no source mentions `nodes`: an emptied file must not empty the ring."""
        return self.nodes if "nodes" in self.model_fields_set and not self.discovery else None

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


def _given(section: Section, prefix: str = "") -> Iterator[str]:
    """The settings to which some source gives a value."""
    for name, value in section:
        if name in section.model_fields_set and value not in (None, ()):
            is_group = isinstance(value, Section)
            yield from _given(value, f"{prefix}{name}.") if is_group else [prefix + name]


def _differences(ours: Any, theirs: Any, name: str) -> Iterator[str]:
    if isinstance(ours, Section) and isinstance(theirs, Section):
        for key, value in ours:
            yield from _differences(value, getattr(theirs, key), f"{name}.{key}".lstrip("."))
    elif ours != theirs:
        yield name

"""The settings of one pool."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from config.node import Nodes, NodeSpec, find_duplicate, replica_warnings
from config.sections import (
    DiscoverySettings,
    HandoffSettings,
    HealthSettings,
    PurgeSettings,
    QuerySettings,
    RingSettings,
    Section,
    StoreSettings,
    UpstreamSettings,
)
from config.template import read_template
from config.types import AnyCase, as_list
from ring import RingError, check_weights

DEFAULT_POOL = "default"
MAX_POOLS = 128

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
        "store.trust_scripts",
        "store.trust_snapshots",
        "store.split_transactions",
    ),
    "redis": _HTTP_ONLY,
}


class PoolSettings(Section):
    backend: Annotated[Literal["http", "memcached", "redis"], AnyCase] = "http"
    key: Annotated[tuple[Template, ...], BeforeValidator(as_list)] = ("{uri}",)
    query: QuerySettings = QuerySettings()
    nodes: Nodes[NodeSpec] = ()
    ring: RingSettings = RingSettings()
    discovery: DiscoverySettings | None = None
    health: HealthSettings = HealthSettings()
    upstream: UpstreamSettings = UpstreamSettings()
    handoff: HandoffSettings = HandoffSettings()
    purge: PurgeSettings = PurgeSettings()
    store: StoreSettings = StoreSettings()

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
    def _fits_the_backend(self) -> Self:
        for name in given(self):
            if not self.uses(name):
                raise ValueError(f"{name}: does not apply to the {self.backend} backend")
        tag, prefix = self.ring.hash_tag, self.store.key_prefix
        if tag and self.uses("store.") and tag[0] in prefix:
            raise ValueError(
                f"ring.hash_tag: store.key_prefix has a {tag[0]}, which would open every key's "
                "tag; choose another prefix"
            )
        if self.ring.replicas > 1 and self.uses("store."):
            if not self.moves_keys:
                raise ValueError(
                    "ring.replicas: needs store.move_keys, since other programs that write these "
                    "stores would leave the replicas out of date"
                )
            if self.store.trust_snapshots:
                raise ValueError(
                    "store.trust_snapshots: would let one replica serve older values than "
                    "another; with ring.replicas, leave it out"
                )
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
        chosen = self.store.move_keys
        return self.backend != "http" and (
            bool(self.store.key_prefix) if chosen is None else chosen
        )

    @property
    def configured_nodes(self) -> tuple[NodeSpec, ...] | None:
        """None if no source mentions `nodes`: an emptied file must not empty the ring."""
        return self.nodes if "nodes" in self.model_fields_set and not self.discovery else None

    def warnings(self) -> Iterator[str]:
        if self.ring.replicas > 1 and self.uses("handoff.") and not self.handoff.listen:
            yield "ring.replicas: without handoff.listen, each replica asks the origin itself"
        for warning in replica_warnings(self.nodes, self.ring.replicas):
            yield f"ring.replicas: {warning}"

    def uses(self, setting: str) -> bool:
        """Whether a setting, or a group with its final dot, applies to the backend."""
        return not setting.startswith(_IRRELEVANT[self.backend])


def address_context(values: Mapping[str, Any]) -> dict[str, Any]:
    """What the nodes' addresses are read by. A fault in these is reported with all the others."""
    store = values.get("store")
    database = store.get("database") if isinstance(store, Mapping) else None
    backend = str(values.get("backend") or "http").strip().lower()
    return {"backend": backend, "database": database or 0}


def _in_its_own_terms(value: Any, _: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    value = {} if value is None else value
    own = address_context(value) if isinstance(value, Mapping) else {}
    return PoolSettings.model_validate(value, context={**(info.context or {}), **own})


NamedPool = Annotated[PoolSettings, WrapValidator(_in_its_own_terms)]


def given(section: Section, prefix: str = "") -> Iterator[str]:
    """The settings to which some source gives a value."""
    for name, value in section:
        if name in section.model_fields_set and value not in (None, ()):
            is_group = isinstance(value, Section)
            yield from given(value, f"{prefix}{name}.") if is_group else [prefix + name]

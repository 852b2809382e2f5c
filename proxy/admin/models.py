"""What the admin API takes and gives."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, GetJsonSchemaHandler, model_validator
from pydantic.json_schema import JsonSchemaValue

from config.node import AddressText, Nodes, NodeSpec, Weight, Zone
from config.types import Flag, Model, SecondsOrZero
from proxy.supervisor.state.document import Event
from proxy.supervisor.state.membership import Keys

NodeState = Literal["active", "joining", "draining", "disabled"]
InstanceState = Literal["live", "cut off", "gone"]
Ignored = Annotated[Any, Field(description="Ignored, so that a saved GET /nodes can be sent back.")]


class Pace(Model):
    """How quickly keys move."""

    ramp_seconds: SecondsOrZero | None = Field(
        None, description="Move the keys gradually, over this time; else as handoff.ramp_seconds."
    )


class Admission(Model):
    """What becomes of keys that the proxy did not put on a store."""

    keys: Keys | None = Field(
        None,
        description="For a store that joins with keys: `keep` gives them to the pool, where they "
        "replace no value, and `wipe` deletes them.",
    )


class NewNode(Pace, Admission, NodeSpec):
    """A node to add."""


class ListedNode(Admission, NodeSpec):
    """A node of a whole membership."""

    state: NodeState | None = Field(
        None, description="`disabled` disables the node. The other states change nothing."
    )
    healthy: Ignored = None
    reason: Ignored = None
    warning: Ignored = None
    share: Ignored = None
    replica: Ignored = None


class NewMembership(Pace):
    """Every node that there should be."""

    nodes: Nodes[ListedNode]
    version: Ignored = None
    transition: Ignored = None
    replicas: Ignored = None

    @model_validator(mode="before")
    @classmethod
    def _bare_list(cls, data: Any) -> Any:
        return {"nodes": data} if isinstance(data, list) else data

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: Any, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        whole = handler.resolve_ref_schema(handler(schema))
        return {"anyOf": [whole, whole["properties"]["nodes"]["anyOf"][0]]}


class NodePatch(Pace, Admission):
    """What to change about a node."""

    address: AddressText | None = None
    weight: Weight | None = None
    zone: Zone | None = Field(None, description="null takes the node out of its zone.")
    enabled: Flag | None = Field(None, description="A disabled node keeps its points.")

    @model_validator(mode="before")
    @classmethod
    def _no_renaming(cls, data: Any) -> Any:
        if isinstance(data, dict) and "name" in data:
            raise ValueError("a node's name cannot change; add a node and remove this one")
        return data


class NoOptions(Model):
    pass


class PoolOptions(Model):
    pool: str = Field(
        default_factory=str, description="The pool's name; `default`, or the only one, if left out."
    )


class ChangeOptions(PoolOptions):
    dry_run: Flag = Field(False, description="Give the same answer, but change nothing.")
    force: Flag = Field(False, description="Drop at once the stores that leave, with their keys.")


class LocateOptions(PoolOptions):
    key: str = Field(
        description="The key, as the `key` template would make it; a store's, less its prefix."
    )


class ArcOptions(PoolOptions):
    start: float = Field(0, ge=0, le=1, description="Where the stretch begins.")
    span: float = Field(1, gt=0, le=1, description="Its length, as a fraction of the ring.")
    limit: int = Field(360, ge=1, le=2000, description="The most arcs to give.")


class NodeStatus(BaseModel):
    name: str
    address: str
    weight: float
    zone: str | None
    state: NodeState
    healthy: bool
    reason: str | None = Field(description="Why the node is getting no traffic.")
    warning: str | None = Field(description="Why it fails its probes, if it is used all the same.")
    share: float = Field(description="The exact fraction of the key space that the node holds.")
    replica: Literal["current", "away", "repairing"] | None = Field(
        description="For stores with replicas: whether it takes writes, and has all of its keys."
    )


class TransitionStatus(BaseModel):
    """Keys are on their way to new owners."""

    progress: float = Field(description="How much of it is done, from 0 to 1.")
    seconds_left: float | None
    warm: bool = Field(description="Whether new owners get keys from previous ones.")
    ramp: float | None = Field(description="The fraction of the moving keys that has moved.")
    keys_found: int | None = Field(None, description="For stores: the keys to move, so far.")
    keys_moved: int | None = None
    held_up: str | None = Field(None, description="For stores: why no keys are moving.")


class ReplicaStatus(BaseModel):
    """Given if the pool has several replicas of each key, or is set to."""

    count: int = Field(description="How many each key is to have.")
    short: float = Field(description="The fraction of the key space that has fewer just now.")
    is_repairing: bool = Field(description="Whether stores are being refilled, or compared.")
    keys_to_repair: int
    held_up: str | None = Field(description="Why stores are not being repaired, or passed over.")
    warnings: list[str] = Field(description="Where keys have less protection than it may seem.")


class NodeList(BaseModel):
    version: int
    nodes: list[NodeStatus]
    transition: TransitionStatus | None
    replicas: ReplicaStatus | None


class Change(BaseModel):
    version: int
    moved: float = Field(description="The exact fraction of keys, or of replicas, on a new node.")
    keys_to_delete: int | None = Field(
        None, description="In a dry run on stores with a prefix: the keys to be deleted or dropped."
    )
    nodes: list[NodeStatus]
    transition: TransitionStatus | None
    replicas: ReplicaStatus | None


class RingStatus(BaseModel):
    version: int
    fingerprint: str = Field(description="Equal on instances that place every key alike.")
    placement: str
    points: int
    replicas: int
    peak_to_mean: float = Field(description="The busiest node's share over its fair share.")


class Arc(BaseModel):
    end: float = Field(description="It begins where the last one ends. Past the top, above 1.")
    node: str


class Arcs(BaseModel):
    version: int
    exact: bool = Field(
        description="False if the stretch has more than `limit` arcs. It is then cut into "
        "`limit` equal slices, each given with the owner of its middle."
    )
    arcs: list[Arc]


class NodeTraffic(BaseModel):
    name: str
    requests: int = Field(description="Responses from the node.")
    errors: int = Field(description="Its 5xx responses, and attempts that got no whole response.")
    hits: int
    misses: int


class Traffic(BaseModel):
    """This instance's counts since it started. Two readings give rates."""

    clock: float = Field(description="Seconds, on a clock that never goes back.")
    failures: int = Field(description="The proxy's own 5xx responses.")
    nodes: list[NodeTraffic]


class Replica(BaseModel):
    node: str
    zone: str | None


class Location(BaseModel):
    key: str
    position: float = Field(description="How far round the ring the key falls, from 0 to 1.")
    node: str | None = Field(description="The key's owner, whether or not it is up.")
    preference: list[str] = Field(description="Every node, clockwise from the key.")
    replicas: list[Replica] = Field(description="The nodes that keep the key; the owner first.")


class MissedEntry(BaseModel):
    number: int = Field(description="Its place in this instance's journal; 0 if it is in etcd.")
    summary: str = Field(description="A purge's request line, or a store's key.")


class Invalidations(BaseModel):
    node: str
    pending: int = Field(description="How many invalidations the node has yet to get.")
    complete: bool = Field(description="False if the journal no longer holds them all.")
    entries: list[MissedEntry] = Field(description="The first 100.")


class HotKey(BaseModel):
    key: str = Field(description="Its first 512 bytes.")
    node: str
    requests: int = Field(description="In the last minute, estimated from a sample.")


class HotKeys(BaseModel):
    keys: list[HotKey]


class History(BaseModel):
    changes: list[Event]


class Instance(BaseModel):
    id: str = Field(description="It stays the same while the host and the state file do.")
    host: str
    listen: str
    release: str
    version: int | None = Field(description="The version of its ring; null if it is absent.")
    last_heard: datetime
    state: InstanceState = Field(
        description="`cut off`: it has lost etcd, but still listens. `gone`: it does neither."
    )
    is_self: bool = Field(description="Whether it is the one that gives this answer.")
    trouble: str | None = Field(description="Why it does not follow the shared state.")


class Instances(BaseModel):
    instances: list[Instance]


class PoolStatus(BaseModel):
    name: str
    backend: str
    version: int
    nodes: int
    healthy: int = Field(description="The nodes that pass their probes.")
    serving: int = Field(description="The nodes that get traffic.")
    transition: bool = Field(description="Whether keys are on their way to new owners.")
    reason: str | None = Field(description="Why the pool can serve no request.")


class Pools(BaseModel):
    pools: list[PoolStatus]


class Reloaded(BaseModel):
    changed: list[str] = Field(description="The settings that now have other values.")
    warnings: list[str]


class Upgrade(BaseModel):
    release: str = Field(description="The one that runs or, in answer to a POST, is about to.")
    is_upgrading: bool


class Status(BaseModel):
    status: Literal["ok"] = "ok"


class FieldError(BaseModel):
    field: str
    detail: str


class Problem(BaseModel):
    """An error, as RFC 9457 describes."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []

"""A node as operators describe it, in the config file and to the admin API."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from config.address import Address, parse_address, plain_address
from config.types import (
    AlsoWritten,
    MayBeQuoted,
    Model,
    NotBoolean,
    NoVariables,
    split_at,
)

# The most that a pool may be given. A ring can hold more, so any stored membership still opens.
MAX_NODES = 1000
MAX_STORES = 256  # Each has a stamp that lists them all, and is read at each probe.


def excess_of(count: int, backend: str) -> str | None:
    """Say what the limit is, if so many nodes are past it."""
    most, kind = (MAX_NODES, "nodes") if backend == "http" else (MAX_STORES, "stores")
    return f"a pool takes at most {most:,} {kind}, not {count:,}" if count > most else None


def _check_name(name: str) -> str:
    # Names are written into fields, logs and URL paths.
    if not name.isprintable() or name != name.strip() or name in (".", ".."):
        raise ValueError("must be printable, with no space at either end, and not '.' or '..'")
    return name


def read_address(address: str, info: ValidationInfo) -> str:
    """The context's `backend` and `database` give a store's shorter forms their meaning."""
    if re.search(r"\sweight\b", address):
        raise ValueError(
            "the weight is not part of the address; write {address: HOST:PORT, weight: N}, "
            "or use --weight with `ringproxy add`"
        )
    context = info.context or {}
    address = plain_address(address, context.get("backend", "http"), context.get("database", 0))
    parse_address(address)
    return address.strip()


Name = Annotated[str, Field(min_length=1, max_length=300), AfterValidator(_check_name)]
AddressText = Annotated[
    str,
    Field(max_length=300, examples=["127.0.0.1:6081"]),
    AfterValidator(read_address),
]
Zone = Annotated[
    str,
    BeforeValidator(lambda zone: str(zone) if type(zone) is int else zone),
    Field(min_length=1, max_length=64),
    NoVariables,
    AfterValidator(_check_name),
    AlsoWritten(({"type": "integer"},)),
]
Weight = Annotated[float, Field(gt=0), NotBoolean, MayBeQuoted]


class NodeSpec(Model):
    """A node. Its name, not its address, decides which keys it owns."""

    address: AddressText = Field(
        description="host:port, [v6]:port, or a URL with no path. A store's port may be left out."
    )
    name: Annotated[Name, AlsoWritten(({"type": "null"},))] = Field(
        default_factory=str,  # a stand-in, which a plain default would put in the schema
        description="The node's identity on the ring; host:port if left out. "
        "Printable, with no space at either end, and not '.' or '..'.",
    )
    weight: Weight = Field(1, description="Its share of the keys, relative to 1.")
    zone: Zone | None = Field(
        None,
        description="A key's replicas are kept in different zones.",
        exclude_if=lambda zone: zone is None,  # 0.1.0 can read a state in which it is not used.
    )

    @model_validator(mode="before")
    @classmethod
    def _name_after_address(cls, data: Any, info: ValidationInfo) -> Any:
        if isinstance(data, dict) and data.get("name") is None:
            data = {key: value for key, value in data.items() if key != "name"}
            try:
                data["name"] = parse_address(read_address(str(data.get("address")), info)).label
            except ValueError:
                return data  # The address's own validator names the fault.
        return data

    @cached_property
    def target(self) -> Address:
        return parse_address(self.address)


# As in .NET's connection strings: host:6379,password=x.
_OPTION = r"(?i:[,;]\s*(password|ssl|abortConnect|allowAdmin|defaultDatabase|[a-z]+Timeout)\s*=)"


def parse_node(text: str) -> dict[str, str]:
    """Read the short form `[NAME=]ADDRESS`."""
    if len(text) > 1000:
        raise ValueError("is too long for one node")
    if re.search(_OPTION, text):
        raise ValueError("an address takes no options; write host:port, and set store.password")
    name, _, address = (text := text.strip()).rpartition("=")
    if ":" in name and ":" not in address and re.search(r"[@?]|\sweight=", text):
        return {"address": text}  # The = is in something that follows the address.
    if re.search(r"(=\S+|:[0-9]+)[\s,;]", name) or (" " in name.strip() and ":" not in address):
        raise ValueError(
            "several nodes have run together; give each its own dash, argument or call"
        )
    return {"name": name.strip(), "address": address} if name else {"address": address}


def _short_form(value: Any) -> Any:
    return parse_node(value) if isinstance(value, str) else value


def _not_too_many(nodes: Any, info: ValidationInfo) -> Any:
    backend = (info.context or {}).get("backend", "http")
    if isinstance(nodes, list) and (excess := excess_of(len(nodes), backend)):
        raise ValueError(excess)
    return nodes


_SHORT = {"type": "string", "description": "[NAME=]ADDRESS, or several with commas between."}
N = TypeVar("N", bound=NodeSpec)
Nodes = Annotated[
    tuple[Annotated[N, BeforeValidator(_short_form), AlsoWritten((_SHORT,))], ...],
    BeforeValidator(_not_too_many),
    split_at(",", unless=f"[@?]|{_OPTION}"),
    AlsoWritten(({**_SHORT, "minLength": 1},)),
]


def find_duplicate(nodes: Iterable[NodeSpec]) -> str | None:
    """Say which name or address is used twice, if one is."""
    names: set[str] = set()
    addresses: dict[str, str] = {}
    for node in nodes:
        address = str(node.target)
        if node.name in names:
            return f"there is already a node with the name {node.name!r}"
        if address in addresses:
            return f"the node {addresses[address]!r} already has the address {address}"
        names.add(node.name)
        addresses[address] = node.name
    return None


def replica_warnings(nodes: Collection[NodeSpec], replicas: int) -> Iterator[str]:
    """Where these nodes give keys less protection than so many replicas would suggest."""
    if replicas == 1 or not nodes:
        return
    zones = {node.zone for node in nodes if node.zone}
    if len(nodes) < replicas:
        there = "is only 1 node" if len(nodes) == 1 else f"are only {len(nodes)} nodes"
        yield f"there {there} for {replicas} replicas, so each key has {len(nodes)}"
    if not zones:
        return
    if unzoned := [node.name for node in nodes if not node.zone]:
        more = f" and {len(unzoned) - 1} more" if len(unzoned) > 1 else ""
        yield f"no zone is given for {unzoned[0]}{more}, so some keys may be in one zone only"
    elif len(zones) == 1:
        yield f"every node is in the zone {min(zones)}, so every key is in that zone only"
    elif len(zones) < min(replicas, len(nodes)):
        yield f"there are only {len(zones)} zones for {replicas} replicas, so some share a zone"

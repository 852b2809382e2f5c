"""Each member's place in the journal, and recognising a server that has been a member before."""

import asyncio
from collections.abc import Iterable, Mapping
from enum import Enum, auto

from config.address import Address
from proxy.control.invalidation.journal import Journal
from proxy.control.membership import Member
from proxy.link.dialing import Endpoint

# The cursor of a store while its node's writes go elsewhere, which no journal records.
UNKNOWN = -1


class Lag(Enum):
    CURRENT = auto()
    BEHIND = auto()  # out of routing, and sent nothing
    CATCHING_UP = auto()  # out of routing, but sent new entries while the old are replayed


class Account:
    """A member at one server. `identities` are what its cursor is remembered by."""

    def __init__(self, node: Member, endpoint: Endpoint | None, is_store: bool) -> None:
        self.node = node
        self.endpoint = endpoint
        self.twin: str | None = None  # the member whose server this one's address leads to
        self.lag = Lag.CURRENT
        self.cursor = 0  # meaningless while it is current
        self.task: asyncio.Task[None] | None = None
        self.not_before = 0.0
        self.lapses = 0  # how often it has fallen behind
        self.identities = {f"name {node.name}"}
        if not is_store:
            # A cache may come back under another name, or at another address.
            self.identities.add(f"address {node.target}")
            if endpoint:
                self.identities.add(f"address {_server(endpoint)}")
        elif endpoint:
            # What a store holds is good only for the node whose writes it has had.
            self.identities.add(_tenancy(endpoint, node.name))


def open_accounts(
    endpoints: Iterable[tuple[Member, Endpoint | None]], journal: Journal, is_store: bool
) -> dict[str, Account]:
    """New accounts, by name. If two stores lead to one server, its present holder keeps it."""

    def is_newcomer(pair: tuple[Member, Endpoint | None]) -> bool:
        node, endpoint = pair
        tenancy = _tenancy(endpoint, node.name) if endpoint else ""
        return journal.cursors.get(tenancy, UNKNOWN) == UNKNOWN

    accounts: dict[str, Account] = {}
    holders: dict[str, str] = {}
    for node, endpoint in sorted(endpoints, key=is_newcomer) if is_store else endpoints:
        holder = holders.setdefault(_server(endpoint), node.name) if is_store and endpoint else None
        twin = None if holder == node.name else holder
        accounts[node.name] = Account(node, None if twin else endpoint, is_store)
        accounts[node.name].twin = twin
    return accounts


def distrust_former_stores(accounts: Mapping[str, Account], journal: Journal) -> None:
    """Mark each store whose node has left or has another server now, even before a crash.

    A node that has found no server yet, as after a mistyped address, has had no writes either.
    """
    present = {identity for account in accounts.values() for identity in account.identities}
    former, used = [], set()
    for identity, seq in journal.cursors.items():
        kind, _, rest = identity.partition(" ")
        server, _, name = rest.partition(" ")
        if kind == "store":
            used.add(server)
        is_dormant = kind == "store" and name in accounts and accounts[name].endpoint is None
        if not (identity in present or is_dormant or seq == UNKNOWN):
            former.append(identity)
    for name, account in accounts.items():
        at = account.endpoint
        if at and _server(at) in used and _tenancy(at, name) not in journal.cursors:
            former.append(_tenancy(at, name))  # It has been another node's.
    journal.set_cursor(former, UNKNOWN)


def _server(endpoint: Endpoint) -> str:
    return str(Address(endpoint.ip, endpoint.port))


def _tenancy(endpoint: Endpoint, name: str) -> str:
    return f"store {_server(endpoint)} {name}"

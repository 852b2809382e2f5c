"""Each member's place in the journal, and recognising a server that has been a member before."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto

from proxy.control.health import Monitor
from proxy.control.invalidation.journal import Journal
from proxy.control.membership import Member
from proxy.link.dialing import Endpoint

# The cursor of a store while its node's writes go elsewhere, which no journal records.
UNKNOWN = -1

Members = Sequence[tuple[Member, Monitor]]


class Lag(Enum):
    CURRENT = auto()
    BEHIND = auto()  # out of routing, and sent nothing
    CATCHING_UP = auto()  # out of routing, but sent new entries while the old are replayed


class Account:
    """A member at one server, which is an IP address and a port."""

    def __init__(self, node: Member, endpoint: Endpoint | None, *identities: str) -> None:
        self.node = node
        self.endpoint = endpoint
        self.identities = {f"name {node.name}", *identities}  # what its cursor is remembered by
        self.twin: str | None = None  # another member whose address leads to the same server
        self.lag = Lag.CURRENT
        self.cursor = 0  # meaningless while it is current
        self.task: asyncio.Task[None] | None = None
        self.not_before = 0.0
        self.lapses = 0  # how often it has fallen behind


def cache_accounts(members: Members) -> dict[str, Account]:
    """A cache may come back under another name, or at another address."""
    return {
        node.name: Account(
            node,
            monitor.endpoint,
            *(f"address {at}" for at in (node.target, *monitor.servers[:1])),
        )
        for node, monitor in members
    }


def store_accounts(members: Members, journal: Journal) -> dict[str, Account]:
    """What a store holds is good only for the node whose writes it has had all along.

    So its cursor goes by that **tenancy**, which ends when the node leaves or answers elsewhere.
    """
    tenancies = [(i.split(" ", 2), seq) for i, seq in journal.cursors.items() if i[:6] == "store "]
    homes = {name: server for (_, server, name), seq in tenancies if seq != UNKNOWN}
    used = {server for (_, server, _), _ in tenancies}
    holders, twins = _settle_claims(members, homes)
    taken = set(holders.values())

    accounts, ended = {}, []
    for node, monitor in members:
        name, server = node.name, holders.get(node.name)
        if server is None and homes.get(name) not in taken:
            server = homes.get(name)  # It has had no writes elsewhere, as after a mistyped address.
        tenancy = [f"store {server} {name}"] if server else []
        accounts[name] = Account(node, None if name in twins else monitor.endpoint, *tenancy)
        accounts[name].twin = twins.get(name)
        if server in used and server != homes.get(name):
            ended += tenancy

    # This also finds a departure that was committed just before a crash.
    present = {identity for account in accounts.values() for identity in account.identities}
    ended += [i for i, seq in journal.cursors.items() if i not in present and seq != UNKNOWN]
    journal.set_cursor(ended, UNKNOWN)
    return accounts


def _settle_claims(
    members: Members, homes: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The server of each node that has one to itself, and the twin of each that must stay out."""
    claims: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    for node, monitor in members:
        home, servers = homes.get(node.name), monitor.servers
        if home and home in (servers[:1] if monitor.endpoint else servers):
            claims[home].append((0, node.name))
        elif monitor.endpoint or (node.unswept and servers):
            # Another instance may sweep a node that joins before this one has reached it.
            claims[servers[0]].append((2 if node.unswept else 1, node.name))

    holders: dict[str, str] = {}
    twins: dict[str, str] = {}
    for server, claimants in claims.items():
        (rank, first), *rest = sorted(claimants)
        twins |= {name: first for _, name in rest}
        if rest and rest[0][0] == rank:  # A guess could end in a sweep of the wrong node's keys.
            twins[first] = rest[0][1]
        else:
            holders[first] = server
    return holders, twins

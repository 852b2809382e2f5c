"""Finding out what a store that joins holds, and so what must be done before it is used."""

import contextlib
from dataclasses import dataclass, replace
from enum import Enum, auto

from proxy.net.dialing import Endpoint
from proxy.supervisor.state.membership import Member, Membership
from proxy.supervisor.stores.keeper import ANOTHER_POOL, NOT_OURS
from proxy.supervisor.stores.stamp import Reading, missing_writes
from proxy.supervisor.stores.stamps import Stamps, same_server


class Holds(Enum):
    NOTHING = auto()
    OLD_KEYS = auto()  # to be wiped, on evidence
    UNWANTED_KEYS = auto()  # to be wiped, as the operator says
    WANTED_KEYS = auto()  # to be given to the pool, as the operator says
    UNKNOWN_KEYS = auto()  # not ours to judge
    GOOD_KEYS = auto()  # a former member's, and the pool has not been written since
    A_LEAVERS_SERVER = auto()  # a member that is leaving, under a new name or address
    A_LEAVERS_COPY = auto()  # its replica, or its files on another server
    A_MEMBERS_KEYS = auto()  # those of a member that is staying


@dataclass(frozen=True)
class Finding:
    holds: Holds
    endpoint: Endpoint  # with the run that was examined
    reading: Reading
    words: str = ""  # the evidence for a wipe, or why the node is kept out
    member: Member | None = None  # whose keys they are

    @property
    def needs_quiet(self) -> bool:
        """Whether one write could prove it wrong."""
        return self.holds in (Holds.GOOD_KEYS, Holds.A_LEAVERS_COPY)


async def examine(
    stamps: Stamps, membership: Membership, node: Member, address: Endpoint, leaving: set[str]
) -> Finding:
    """Raise NodeError if the store cannot be asked."""
    clients = stamps.clients
    await stamps.identify()
    await stamps.collect_counts()
    with contextlib.closing(await clients.connect(address)) as connection:
        reading = await clients.read_stamp(connection)
    at = replace(address, run=reading.run)
    stamp = reading.stamp if reading.stamp and reading.stamp.pool == stamps.pool else None
    evidence = stamp and (
        stamp.wiping or missing_writes(reading, stamps.counts(stamp.store, reading.run))
    )

    def finding(holds: Holds, words: str = "", member: Member | None = None) -> Finding:
        return Finding(holds, at, reading, words, member)

    member = membership.by_store.get(stamp.store) if stamp else None
    if member and member.name != node.name:
        keeper = next(
            (k for k in stamps.keepers.values() if k.node.store_id == member.store_id), None
        )
        is_same = keeper is None or keeper.known.run in ("", reading.run)
        if member.name not in leaving:
            if is_same:
                return finding(Holds.A_MEMBERS_KEYS, same_server(member))
            if node.keys != "wipe":
                words = f"the node holds a copy of {member.name}; admit it with `--keys wipe`"
                return finding(Holds.A_MEMBERS_KEYS, words)
        elif is_same or not stamps.may_be_serving(member.store_id):
            return finding(Holds.A_LEAVERS_SERVER, member=member)  # Its keeper judges the count.
        elif keeper is None or keeper.reason:
            words = f"the node holds a copy of {member.name}, which cannot be compared with it now"
            return finding(Holds.A_MEMBERS_KEYS, words)
        elif not evidence:
            return finding(Holds.A_LEAVERS_COPY, member=member)
        else:
            return finding(Holds.OLD_KEYS, evidence)

    if reading.stamp and not stamp and reading.stamp.is_in_use and not node.keys:
        return finding(Holds.UNKNOWN_KEYS, ANOTHER_POOL)
    if await clients.is_empty(at):
        return finding(Holds.NOTHING)
    if node.keys == "wipe":
        return finding(Holds.UNWANTED_KEYS, "it was admitted with `keys: wipe`")
    if node.keys == "keep":
        return finding(Holds.WANTED_KEYS)
    if stamp:
        if not evidence and stamps.written > stamp.epoch:
            evidence = f"the pool has been written since the node left it, as {stamp.name}"
        return finding(Holds.OLD_KEYS, evidence) if evidence else finding(Holds.GOOD_KEYS)
    if not await clients.count_keys(at):  # They are another pool's, under a longer prefix.
        return finding(Holds.NOTHING)
    return finding(Holds.UNKNOWN_KEYS, ANOTHER_POOL if reading.stamp else NOT_OURS)

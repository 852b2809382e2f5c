"""A node as one worker sees it. The same object serves from snapshot to snapshot."""

from proxy.ipc.counters import NodeCounters
from proxy.ipc.messages import Availability
from proxy.worker.pools.connections import Pool
from proxy.worker.pools.store_link import StorePool


class Tally:
    """The requests in flight to all of a worker's nodes."""

    __slots__ = ("inflight",)

    def __init__(self) -> None:
        self.inflight = 0


class Node:
    """Its connections are in `pool` or in `store`, as the backend is HTTP or not."""

    __slots__ = (
        *("name", "field", "pool", "store", "usable", "is_frozen", "is_due", "counters"),
        *("inflight", "total", "silent_since", "id", "unadmitted"),
    )

    pool: Pool
    store: StorePool

    def __init__(self, name: str, node_header: str | None, total: Tally) -> None:
        self.name = name
        self.field = f"\r\n{node_header}: {name}".encode() if node_header else b""
        self.counters = NodeCounters()
        self.inflight = 0
        self.total = total
        self.silent_since = 0.0  # when a sweep first found it owing an answer; 0 once it speaks
        self.id = ""  # this and the next as in a NodeView
        self.unadmitted = False
        self.set_availability(Availability.OUT)

    def set_availability(self, availability: Availability) -> None:
        self.usable = availability is Availability.USABLE
        self.is_frozen = availability is Availability.FROZEN
        self.is_due = availability is Availability.DUE

    def has_been_silent(self, now: float, seconds: float) -> bool:
        """Whether it has had requests but said nothing for so long. Call at every sweep."""
        if not self.inflight:
            return False
        if not self.silent_since:
            self.silent_since = now
        return now - self.silent_since >= seconds

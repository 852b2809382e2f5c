"""A node as one worker sees it. The same object serves from snapshot to snapshot."""

from proxy.ipc.counters import NodeCounters
from proxy.ipc.messages import Availability, NodeView, Symptom
from proxy.net.dialing import Dialer, Endpoint
from proxy.worker.context import Context


class Owner:
    """A pool, as its nodes' connections need it."""

    def __init__(self, name: str, context: Context) -> None:
        self.name = name
        self.context = context
        self.dialer = Dialer(None)

    def suspect(self, node: str, symptom: Symptom) -> None:
        self.context.outbox.suspect(self.name, node, symptom)


class Link:
    """The connections to a node at one endpoint."""

    def __init__(self, owner: Owner, name: str, view: NodeView) -> None:
        self.endpoint: Endpoint | None = view.endpoint
        self._owner = owner
        self._name = name
        self._retired = False

    @property
    def is_unused(self) -> bool:
        raise NotImplementedError

    def retire(self) -> None:
        """Let what is under way finish, and keep no connection after it."""
        self._retired = True

    def check_deadlines(self, now: float) -> None:
        raise NotImplementedError


class Node:
    __slots__ = (
        *("name", "label", "usable", "is_frozen", "is_due", "counters"),
        *("inflight", "silent_since", "id", "unadmitted"),
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.label = name.encode()
        self.counters = NodeCounters()
        self.inflight = 0
        self.silent_since = 0.0  # when a sweep first found it owing an answer; 0 once it speaks
        self.id = ""  # this and the next as in a NodeView
        self.unadmitted = False
        self.usable = self.is_frozen = self.is_due = False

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

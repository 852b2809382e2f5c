"""What all of a worker's listeners, exchanges and pools share."""

import asyncio

from proxy.net.connection import Connection, Turn
from proxy.net.splice import Splicer
from proxy.protocols.http1.answers import date_field
from proxy.worker.outbox import Outbox


class Swept(Connection):
    """A client's connection, whose deadlines are checked at each sweep."""

    __slots__ = ()

    def check_deadlines(self, now: float) -> None:
        raise NotImplementedError


class Budget:
    """Bounds the bytes that are held whole for clients.

    The count starts over at each sweep, when those who still hold some say so again.
    """

    def __init__(self) -> None:
        self.size = self.room = 0

    def reserve(self, size: int) -> bool:
        if size > self.room:
            return False
        self.room -= size
        return True

    def hold(self, size: int) -> None:
        """As `reserve`, for bytes that are held already."""
        self.room -= size


class Context:
    def __init__(self, outbox: Outbox, splicer: Splicer | None) -> None:
        self.outbox = outbox
        self.splicer = splicer
        self.turn = Turn()
        self.budget = Budget()
        self.clients: set[Swept] = set()
        self.arrivals: dict[object, asyncio.Task[None]] = {}  # accepted, but not yet clients
        self.access_log: list[str] | None = None
        self.date = date_field()  # as of the last sweep

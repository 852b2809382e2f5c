"""When a worker may use its stores, and what it tells the supervisor of its writes."""

import math
from collections.abc import Callable
from time import perf_counter
from typing import Final

from proxy.ipc.messages import Status
from proxy.ipc.snapshots import StoreView

MAX_WAITING: Final = 50_000


class Epoch:
    """Keys stay where this epoch has them while any command that was routed by it is open."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.open = 0


class Count:
    """The highest count of writes that one link has seen since the last report."""

    def __init__(self, store: str, run: str) -> None:
        self.of = store, run
        self.highest = 0


class StoreGate:
    def __init__(self) -> None:
        self.view = StoreView()
        # Another instance waits this long for a silent one, and then changes the ring without it.
        self.lease = 0.0
        self.behind_since = 0.0
        self.repaired_until = 0.0  # No repair has pulled keys since.
        self.epoch = Epoch(self.view.epoch)
        self._epochs = [self.epoch]  # with the older ones that may have commands open
        self.written_epoch = -1
        self.counts: list[Count] = []  # those that are not 0
        self.uncounted: set[tuple[str, str]] = set()  # as in a Status
        self._lapsed_until = 0  # the epoch that was in force when the lease was last regained
        self._waiting: list[Callable[[float], None]] = []

    def apply(self, view: StoreView, lease: float) -> None:
        if view.is_behind and not self.view.is_behind:
            self.behind_since = perf_counter()
        if view.epoch != self.epoch.number:
            self.epoch = Epoch(view.epoch)
            self._epochs = [*[epoch for epoch in self._epochs if epoch.open], self.epoch]
        if view.is_repairing or self.view.is_repairing:
            self.repaired_until = math.inf if view.is_repairing else perf_counter()
        self.view = view
        self.renew(lease)

    def renew(self, lease: float) -> None:
        if perf_counter() >= self.lease or self.view.epoch < self._lapsed_until:
            self._lapsed_until = self.view.epoch
        self.lease = max(self.lease, lease)
        self.resume()

    @property
    def is_idle(self) -> bool:
        return not any(epoch.open for epoch in self._epochs)

    def was_awaited(self, epoch: int) -> bool:
        """False if keys may have moved on while a write that was routed by this epoch was open."""
        return epoch >= self._lapsed_until

    def wait(self, retry: Callable[[float], None]) -> bool:
        """Have `retry` given the time when anything changes, or soon. False if too many wait."""
        if len(self._waiting) >= MAX_WAITING:
            return False
        self._waiting.append(retry)
        return True

    def resume(self) -> None:
        waiting, self._waiting = self._waiting, []
        for retry in waiting:
            retry(perf_counter())

    def hand_over(self) -> Status:
        counts: dict[tuple[str, str], int] = {}
        for count in self.counts:
            counts[count.of], count.highest = max(count.highest, counts.get(count.of, 0)), 0
        uncounted, self.counts, self.uncounted = self.uncounted, [], set()
        oldest = min([e.number for e in self._epochs if e.open], default=self.view.epoch)
        return Status(math.inf, math.inf, oldest, self.written_epoch, counts, uncounted)

"""When a worker may use its stores, and what it tells the supervisor of its writes."""

import math
from collections.abc import Callable
from time import perf_counter
from typing import Final

from proxy.ipc.messages import Status
from proxy.ipc.snapshots import StoreView

MAX_WAITING: Final = 50_000


class StoreGate:
    def __init__(self) -> None:
        self.view = StoreView()
        # Another instance waits this long for a silent one, and then changes the ring without it.
        self.lease = 0.0
        self.behind_since = 0.0
        self.open_writes: dict[object, int] = {}  # the epoch that each was routed by
        self.written_epoch = -1
        self.write_counts: dict[tuple[str, str], int] = {}  # these two as in a Status
        self.uncounted: set[tuple[str, str]] = set()
        self._lapsed_until = 0  # the epoch that was in force when the lease was last regained
        self._waiting: list[Callable[[], None]] = []

    def apply(self, view: StoreView, lease: float) -> None:
        if view.is_behind and not self.view.is_behind:
            self.behind_since = perf_counter()
        self.view = view
        self.renew(lease)

    def renew(self, lease: float) -> None:
        if perf_counter() >= self.lease or self.view.epoch < self._lapsed_until:
            self._lapsed_until = self.view.epoch
        self.lease = max(self.lease, lease)
        self.resume()

    def was_awaited(self, epoch: int) -> bool:
        """False if keys may have moved on while a write that was routed by this epoch was open."""
        return epoch >= self._lapsed_until

    def wait(self, retry: Callable[[], None]) -> bool:
        """Have `retry` called when anything changes, or soon. False if too many wait already."""
        if len(self._waiting) >= MAX_WAITING:
            return False
        self._waiting.append(retry)
        return True

    def resume(self) -> None:
        waiting, self._waiting = self._waiting, []
        for retry in waiting:
            retry()

    def hand_over(self) -> Status:
        counts, uncounted = self.write_counts, self.uncounted
        self.write_counts, self.uncounted = {}, set()
        oldest = min(self.open_writes.values(), default=self.view.epoch)
        return Status(math.inf, math.inf, oldest, self.written_epoch, counts, uncounted)

"""How old a worker's oldest read is. A cache may store its result after a purge has passed."""

from time import perf_counter
from typing import Final

from proxy.worker.pools.upstream import Upstream

MAX_ABANDONED: Final = 256


class Fetches:
    def __init__(self) -> None:
        self.swept_at = self.oldest = perf_counter()
        self.patience = 0.0  # how long to follow a read that is no longer wanted, if at all
        self._abandoned: dict[Upstream, float] = {}

    def begin_sweep(self, now: float) -> None:
        """Start over. The exchanges then `note` theirs."""
        for upstream, started in list(self._abandoned.items()):
            if upstream.transport.is_closing() or now - started > self.patience:
                del self._abandoned[upstream]
                upstream.abort()
        self.swept_at, self.oldest = now, min(self._abandoned.values(), default=now)

    def note(self, started: float) -> None:
        self.oldest = min(self.oldest, started)

    def abandon(self, upstream: Upstream, started: float) -> None:
        """Give up on a read that has had no answer.

        A cache goes on fetching. If only our side is closed, other servers still see that the
        client has left, and the cache still shows when it has finished.
        """
        if self.patience and len(self._abandoned) < MAX_ABANDONED and upstream.hang_up():
            self._abandoned[upstream] = started
        else:
            upstream.abort()

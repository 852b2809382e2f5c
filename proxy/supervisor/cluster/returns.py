"""Which caches have lately come back, and so fill from those that stood in for them."""

from collections.abc import Container, Iterable


class Returns:
    def __init__(self) -> None:
        self._out: set[str] = set()
        self._back_at: dict[str, float] = {}  # the first to come back first

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._back_at)

    def review(
        self, members: Container[str], out: Iterable[str], now: float, seconds: float
    ) -> bool:
        """Return whether `names` has changed."""
        was, was_out, self._out = self.names, self._out, set(out)
        times = self._back_at | dict.fromkeys(sorted(was_out - self._out), now)
        self._back_at = {
            name: at
            for name, at in times.items()
            if name in members and name not in self._out and now < at + seconds
        }
        return self.names != was

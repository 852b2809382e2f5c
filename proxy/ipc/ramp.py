"""Moving keys to their new owners a few at a time."""

from dataclasses import dataclass

from xxhash import xxh3_64_intdigest

_SEED = 0x72616D70  # so that a key's turn has nothing to do with its position


@dataclass(frozen=True)
class Ramp:
    """Goes from `done` to 1 over `seconds`. It needs only the clock, so all instances agree."""

    started: float  # Unix time
    seconds: float
    done: float = 0

    @property
    def ends(self) -> float:
        return self.started + self.seconds

    def progress(self, now: float) -> float:
        elapsed = min(1, max(0, now - self.started) / self.seconds)
        return self.done + (1 - self.done) * elapsed

    def has_moved(self, key: bytes, now: float) -> bool:
        return now >= self.ends or xxh3_64_intdigest(key, _SEED) < self.progress(now) * 2**64

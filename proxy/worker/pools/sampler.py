"""A sample of the keys that are asked for, whose cost does not grow with the traffic."""

import random
from typing import Final

from proxy.ipc.counters import KeySample

SAMPLES_PER_REPORT: Final = 200  # shared among the pools that have traffic
FEWEST_SAMPLES: Final = 20
MAX_KEY: Final = 512


class Sampler:
    """Decrement `countdown` for each request, and call `take` when it reaches zero."""

    __slots__ = ("countdown", "_stride", "_weight", "_samples")

    def __init__(self) -> None:
        self.countdown = self._stride = self._weight = 1
        self._samples: list[KeySample] = []

    def take(self, key: bytes, node: str) -> None:
        self._samples.append((key[:MAX_KEY], node, self._weight))
        if len(self._samples) % SAMPLES_PER_REPORT == 0:
            self._stride *= 4  # The traffic has grown.
        # A fixed stride could fall in step with the clients.
        self.countdown = self._weight = 1 + int(random.random() * (2 * self._stride - 1))

    @property
    def has_traffic(self) -> bool:
        return bool(self._samples)

    def hand_over(self, wanted: int) -> list[KeySample]:
        """`wanted` is how many samples to aim for next time."""
        samples, self._samples = self._samples, []
        self._stride = max(1, sum(weight for _, _, weight in samples) // wanted)
        if self.countdown > 2 * self._stride:  # The traffic has fallen.
            self._weight -= self.countdown - 1
            self.countdown = 1
        return samples

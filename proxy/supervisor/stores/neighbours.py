"""The other instances that use the stores, as their stamps show them."""

import time
from dataclasses import dataclass

from proxy.supervisor.stores.stamp import LEASE_SECONDS, Presence, Stamp


@dataclass
class Neighbour:
    epoch: int
    heard: float  # by our own monotonic clock


class Neighbours:
    """One whose entries have not changed for a lease's length has stopped using the stores."""

    def __init__(self, own_id: str) -> None:
        self.live: dict[str, Neighbour] = {}
        self.written = -1  # No instance has written under a later epoch.
        self.may_have_torn = False  # A writer has stopped short, perhaps between two replicas.
        self._own_id = own_id
        self._has_written_own = False

    def hear(self, stamp: Stamp, last: Stamp | None) -> None:
        """`last` is the stamp as we last saw or left it on the same store."""
        self.written = max(self.written, stamp.written)
        for name, presence in stamp.instances.items():
            if last and last.instances.get(name) == presence:
                continue
            if presence.has_left:
                self.live.pop(name, None)
            elif name == self._own_id:
                if not self._has_written_own:  # It is from a run of ours that ended in a crash.
                    self._note_death(presence.epoch)
            elif last or presence.is_recent:
                epoch = max(presence.epoch, self.live[name].epoch if name in self.live else 0)
                self.live[name] = Neighbour(epoch, time.monotonic())
            else:
                self._note_death(presence.epoch)

    def expire(self, looked_at: float) -> None:
        """Time counts only while we are looking, so that a pause of our own condemns nobody."""
        for name, neighbour in list(self.live.items()):
            if looked_at - neighbour.heard > LEASE_SECONDS:
                self._note_death(neighbour.epoch)
                del self.live[name]

    def _note_death(self, epoch: int) -> None:
        self.written, self.may_have_torn = max(self.written, epoch), True

    def entries(self, stamp: Stamp, own: Presence) -> dict[str, Presence]:
        """The stamp's instances, with our entry renewed and those of the dead left out."""
        self._has_written_own = True
        kept = {
            name: presence
            for name, presence in stamp.instances.items()
            if name in self.live
            or (presence.has_left and abs(own.at - presence.at) < LEASE_SECONDS)
        }
        return kept | {self._own_id: own}

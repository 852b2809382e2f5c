"""One client's commands in flight, and their replies until those before them have been sent."""

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from proxy.net.connection import Connection
from proxy.worker.context import Context
from proxy.worker.pools.store_pool import StorePool

# The load that a client may have in flight. Each key counts 1, and so does each 4 KiB it sends.
FIRST_WINDOW: Final = 16
MAX_WINDOW: Final = 256
# No command is started while the replies that a client has yet to take come to this.
MAX_UNTAKEN: Final = 16 << 20
# From this size on, what a client holds needs room in the worker's budget.
LARGE: Final = 64 << 10
_SLOT_COST: Final = 48
_MOST_AT_ONCE: Final = 256 << 10


class Pipeline:
    """Each command has a numbered **slot** for its reply, which may be empty."""

    def __init__(self, connection: Connection, context: Context, pool: StorePool) -> None:
        self.pool = pool
        self.now = 0.0  # when the connection began on this turn's commands
        self.load = 0
        self.held = 0  # bytes
        self.last_write = -1  # its slot
        self.is_flush_due = False
        self._connection = connection
        self._turn = context.turn
        self._budget = context.budget
        self._window = FIRST_WINDOW
        self._detoured: dict[bytes, int] = {}
        self._replies: list[bytes | None] = []
        self._first_slot = 0
        self._taken: i64 = 0  # these two are places in `_replies`, which is used again
        self._reserved: i64 = 0

    @property
    def is_empty(self) -> bool:
        return not self._reserved

    @property
    def may_start(self) -> bool:
        return self.load < self._window and (
            self.held < LARGE or (self.held < MAX_UNTAKEN and self._budget.room > 0)
        )

    def must_wait(self, key: bytes) -> bool:
        """Whether a command for the key would overtake an earlier one for it, or for its tag."""
        return len(self._detoured) > 0 and self.pool.router.tag_of(key) in self._detoured

    def any_must_wait(self, keys: list[bytes]) -> bool:
        return len(self._detoured) > 0 and any(self.must_wait(key) for key in keys)

    def note_detour(self, keys: list[bytes], change: int) -> None:
        for key in keys:
            tag = self.pool.router.tag_of(key)
            self._detoured[tag] = count = self._detoured.get(tag, 0) + change
            if not count:
                del self._detoured[tag]

    def reserve(self, load: int, writes: bool) -> int:
        slot = self._first_slot + int(self._reserved)
        if self._reserved == len(self._replies):
            self._replies.append(None)
        self._reserved += 1
        self.load += load
        if writes:
            self.last_write = slot
        return slot

    def answer(self, slot: int, load: int, reply: bytes) -> None:
        self._replies[slot - self._first_slot] = reply
        self.load -= load
        size = len(reply)
        self.hold(size + _SLOT_COST)
        # Nobody knows a reply's size before it comes, so the window goes by those that have.
        if size >= LARGE * load > 0:
            self._window = max(1, min(self._window + 1, MAX_UNTAKEN * load // size))
        elif self._window < MAX_WINDOW:
            self._window = min(MAX_WINDOW, self._window + load)
        if not self.is_flush_due:
            self.is_flush_due = True
            self._turn.flush_later(self._connection)

    def say(self, reply: bytes) -> None:
        self.answer(self.reserve(0, False), 0, reply)

    def has_room_for(self, size: int, is_of_write: bool) -> bool:
        """For a large reply. That to a write cannot be asked for again, so it may overdraw."""
        budget = self._budget
        room = min(budget.size, budget.room + budget.size) if is_of_write else budget.room
        return size <= room and self.held < budget.size // 2

    def hold(self, size: int) -> None:
        self.held += size
        self._budget.hold(size)

    def take(self) -> bytes:
        """Some of the replies that are next, if any are in."""
        replies, start = self._replies, self._taken
        end, size = start, 0
        while end < self._reserved and size < _MOST_AT_ONCE:
            reply = replies[end]
            if reply is None or (size and len(reply) >= LARGE):
                break
            end, size = end + 1, size + len(reply)
        ready = self._remove(start, end)
        self.hold(-size - _SLOT_COST * int(end - start))
        if end == self._reserved or 2 * end > max(len(replies), 2 * MAX_WINDOW):
            if end < self._reserved or len(replies) > MAX_WINDOW:
                self._replies = replies[end : self._reserved]
            self._first_slot += int(end)
            self._reserved, end = self._reserved - end, 0
        self._taken = end
        return ready

    def _remove(self, start: i64, end: i64) -> bytes:
        replies = self._replies
        if end == start + 1:
            only, replies[start] = replies[start], None
            return only or b""
        out = BytesWriter()
        for index in range(start, end):
            out.write(replies[index] or b"")
            replies[index] = None
        return out.getvalue()

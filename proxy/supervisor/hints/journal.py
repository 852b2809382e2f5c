"""The bounded log of invalidations in the SQLite file, and how far each node has followed it."""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from proxy.supervisor.errors import StartError, Unavailable
from proxy.supervisor.state.database import Database

log = logging.getLogger(__name__)

MAX_BYTES = 256 << 20
MAX_CURSORS = 200_000
EVERY_NODE = ""


@dataclass(frozen=True)
class Entry:
    """`payload` is a whole purge request or, for one store, a key to delete."""

    seq: int
    node: str
    payload: bytes


class Journal:
    """Entries are numbered from 1. Three marks divide them:

    - up to `floor`, they have been dropped, though a full disk may delay their deletion;
    - up to `settled`, every node has either had them, or has a cursor that says it has not;
    - up to `head`, they are committed.

    A cursor is the last entry up to which a node has had them all. None means that it keeps up,
    which after a crash is taken to mean `settled`.
    """

    def __init__(self, database: Database, limit: int) -> None:
        self.floor = self.head = 0
        self.cursors: dict[str, int | None] = {}
        self._database = database
        self.limit = limit
        self._bytes = 0  # of every payload ever written
        self._open: dict[int, None] = {}  # committed but not settled, in order
        self._unwritten: list[tuple[str, bytes, asyncio.Future[Entry]]] = []
        self._voided: set[int] = set()
        self._dirty: set[str] = set()
        self._kept: list[int] = []
        self._written_settled = 0
        self._is_failing = False
        self._flushes: list[asyncio.Event] = []
        self._writer: asyncio.Task[None] | None = None

    @property
    def settled(self) -> int:
        return next(iter(self._open), self.head + 1) - 1

    @property
    def is_written(self) -> bool:
        return not (self._dirty or self._voided or self._writer)

    async def load(self, is_whole: bool = False) -> list[Entry]:
        """If it was left whole, no node is behind for the unsettled purges, which are returned."""

        def read(db: sqlite3.Connection) -> tuple[tuple[int, ...], list[tuple[str, int]]]:
            marks = db.execute("SELECT floor, settled, head, bytes FROM marks").fetchone()
            cursors = db.execute(
                "SELECT identity, coalesce(seq, ?) FROM cursors", [marks[2 if is_whole else 1]]
            )
            return marks, cursors.fetchall()

        try:
            marks, cursors = await self._database.transact(read)
        except Unavailable as error:
            raise StartError(f"state.path: the journal is damaged: {error}") from None
        self.floor, settled, self.head, self._bytes = marks
        self._written_settled = settled
        self.cursors = dict(cursors)
        self._dirty = set(self.cursors)
        unsettled = await self.read(EVERY_NODE, settled, self.head, -1) if is_whole else []
        self._open = dict.fromkeys(entry.seq for entry in unsettled)
        return unsettled

    async def append(self, node: str, payload: bytes) -> Entry:
        """Commit an entry, in one transaction with any that wait. It must be settled later."""
        committed: asyncio.Future[Entry] = asyncio.get_running_loop().create_future()
        self._unwritten.append((node, payload, committed))
        self._start_writer()
        return await asyncio.shield(committed)

    def settle(self, entry: Entry, void: bool = False) -> None:
        """`void` withdraws an entry that was never acknowledged."""
        del self._open[entry.seq]
        if void:
            self._voided.add(entry.seq)

    def set_cursor(self, identities: Iterable[str], seq: int | None) -> None:
        for identity in identities:
            self.cursors[identity] = seq
            self._dirty.add(identity)

    @contextlib.contextmanager
    def keeping(self, after: int) -> Iterator[None]:
        """Within the block, later entries are dropped only for lack of room."""
        self._kept.append(after)
        try:
            yield
        finally:
            self._kept.remove(after)

    async def flush(self) -> None:
        """Write the cursors and marks, if they have changed. What fails is written next time."""
        if self._dirty or self._voided or self.settled != self._written_settled or self._writer:
            self._flushes.append(flushed := asyncio.Event())
            self._start_writer()
            await flushed.wait()

    async def read(self, node: str, after: int, until: int, limit: int) -> list[Entry]:
        """Entries for `node`, which may be EVERY_NODE. Raise Unavailable if the file fails."""
        query = "SELECT seq, node, payload FROM journal WHERE node = ? AND seq > ? AND seq <= ?"
        rows = await self._database.transact(
            lambda db: db.execute(
                f"{query} ORDER BY seq LIMIT ?", (node, after, until, limit)
            ).fetchall()
        )
        return [Entry(*row) for row in rows]

    async def count(self, node: str, after: int) -> int:
        query = "SELECT count(*) FROM journal WHERE node = ? AND seq > ?"
        row = await self._database.transact(lambda db: db.execute(query, (node, after)).fetchone())
        return int(row[0])

    def _start_writer(self) -> None:
        # A task of its own: a caller that is cancelled must not leave a commit unaccounted for.
        self._writer = self._writer or asyncio.create_task(self._keep_writing())

    async def _keep_writing(self) -> None:
        while self._unwritten or self._flushes:
            flushes, self._flushes = self._flushes, []
            await self._write()
            for flushed in flushes:
                flushed.set()
        self._writer = None

    async def _write(self) -> None:
        if self._unwritten:
            await self._database.reserve_room()
        self._forget_oldest_cursors()
        waiting, self._unwritten = self._unwritten, []
        dirty, self._dirty = self._dirty, set()
        rows, head, size = [], self.head, self._bytes
        for node, payload, _ in waiting:
            head, size = head + 1, size + len(payload)
            rows.append((head, node, payload, size))
        forgotten = [(name,) for name in dirty if name not in self.cursors]
        cursors = [(name, self.cursors[name]) for name in dirty if name in self.cursors]
        settled, voided = self.settled, [(seq,) for seq in self._voided]
        # Entries go when nobody needs them, or when there are too many.
        live = (seq for seq in self.cursors.values() if seq is not None and seq >= self.floor)
        least = max(self.floor, min([settled, *live, *self._kept]), head - self.limit)

        def write(db: sqlite3.Connection, drops: bool = True) -> int:
            db.executemany("INSERT INTO journal VALUES (?, ?, ?, ?)", rows)
            db.executemany("DELETE FROM journal WHERE seq = ?", voided)
            db.executemany("DELETE FROM cursors WHERE identity = ?", forgotten)
            db.executemany("REPLACE INTO cursors VALUES (?, ?)", cursors)
            # Withdrawn entries leave gaps, which no node needs.
            first_that_fits = "SELECT seq FROM journal WHERE bytes > ? ORDER BY seq LIMIT 1"
            query = f"SELECT max(seq) FROM journal WHERE seq < ({first_that_fits})"
            (last_too_many,) = db.execute(query, (size - MAX_BYTES,)).fetchone()
            floor: int = min(settled, max(least, last_too_many or 0))
            if drops:
                db.execute("DELETE FROM journal WHERE seq <= ?", (floor,))
            db.execute("REPLACE INTO marks VALUES (1, ?, ?, ?, ?)", (floor, settled, head, size))
            return floor

        try:
            try:
                self.floor = await self._database.transact(write)
            except Unavailable:
                await self._make_room()
                self.floor = await self._database.transact(partial(write, drops=False))
        except Unavailable as error:
            if not self._is_failing:
                log.error("the journal cannot be written, so invalidations get 503: %s", error)
            self._is_failing = True
            self._dirty |= dirty
            for _, _, committed in waiting:
                committed.set_exception(error)
            return
        if self._is_failing and rows:
            log.info("the journal can be written again")
            self._is_failing = False
        self.head, self._bytes, self._written_settled = head, size, settled
        self._voided.difference_update(seq for (seq,) in voided)
        for (seq, node, payload, _), (_, _, committed) in zip(rows, waiting, strict=True):
            self._open[seq] = None
            committed.set_result(Entry(seq, node, payload))

    async def _make_room(self) -> None:
        """Delete dropped entries a few at a time, since SQLite needs room to undo a deletion."""
        oldest = "SELECT seq FROM journal WHERE seq <= ? ORDER BY seq LIMIT ?"
        step, until = 64, time.monotonic() + 0.2

        def delete(db: sqlite3.Connection) -> int:
            query = f"DELETE FROM journal WHERE seq IN ({oldest})"
            return db.execute(query, (self.floor, step)).rowcount

        while step and time.monotonic() < until:
            try:
                step = step * 2 if await self._database.transact(delete) else 0
            except Unavailable:
                step //= 4

    def _forget_oldest_cursors(self) -> None:
        if len(self.cursors) > MAX_CURSORS:
            behind = sorted((seq, name) for name, seq in self.cursors.items() if seq is not None)
            for _, name in behind[: MAX_CURSORS // 10]:
                del self.cursors[name]
                self._dirty.add(name)

"""The SQLite file. One process holds it, and one thread uses it."""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from xxhash import xxh3_64_hexdigest

from proxy.supervisor.errors import StartError, Unavailable
from proxy.supervisor.state.document import State

T = TypeVar("T")

APPLICATION_ID = int.from_bytes(b"ring")
_SCHEMA_1 = f"""
    CREATE TABLE state (
        id INTEGER PRIMARY KEY CHECK (id = 1), document BLOB NOT NULL, checksum TEXT NOT NULL
    );
    CREATE TABLE journal (
        seq INTEGER PRIMARY KEY, node TEXT NOT NULL, payload BLOB NOT NULL, bytes INTEGER NOT NULL
    );
    CREATE INDEX journal_by_node ON journal (node, seq);
    CREATE TABLE cursors (identity TEXT PRIMARY KEY, seq INTEGER);
    CREATE TABLE marks (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        floor INTEGER NOT NULL, settled INTEGER NOT NULL, head INTEGER NOT NULL,
        bytes INTEGER NOT NULL
    );
    INSERT INTO marks VALUES (1, 0, 0, 0, 0);
    PRAGMA application_id = {APPLICATION_ID};
"""
# A store's cursors were named `store IP:PORT NAME`, with -1 for a server that its node had left.
# Now they are `store NAME` and, for such a server, `address IP:PORT`.
_SCHEMA_2 = """
    CREATE TABLE tenancies AS
        SELECT substr(rest, 1, instr(rest, ' ') - 1) AS server,
            substr(rest, instr(rest, ' ') + 1) AS name, seq
        FROM (SELECT substr(identity, 7) AS rest, seq FROM cursors WHERE identity LIKE 'store %');
    DELETE FROM cursors WHERE identity LIKE 'store %';
    REPLACE INTO cursors SELECT 'store ' || name, seq FROM tenancies WHERE seq = -1;
    REPLACE INTO cursors SELECT 'address ' || server, seq FROM tenancies WHERE seq = -1;
    REPLACE INTO cursors SELECT 'store ' || name, seq FROM tenancies WHERE seq IS NOT -1;
    REPLACE INTO cursors SELECT 'address ' || server, seq FROM tenancies WHERE seq IS NOT -1;
    DROP TABLE tenancies;
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    INSERT INTO facts VALUES ('file', lower(hex(randomblob(8))));
"""
_MIGRATIONS = [_SCHEMA_1, _SCHEMA_2]
SCHEMA_VERSION = len(_MIGRATIONS)
_RESERVE = """
    CREATE TABLE IF NOT EXISTS scratch AS SELECT zeroblob(131072) AS bytes;
    BEGIN; UPDATE scratch SET bytes = randomblob(131072); DROP TABLE scratch; COMMIT;
"""


class Database:
    def __init__(self, path: Path) -> None:
        """Open or create the file. Raise StartError, and leave it untouched, if it won't do."""
        self.path = path
        try:
            # Only the owner may read it: journaled purges may carry credentials.
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        except OSError as error:
            raise StartError(f"state.path: cannot open {path}: {error.strerror}") from None
        self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            version = self._claim()
            self.stored = self._read_state() if version else None
            self._migrate(version)
            self.facts: dict[str, str] = dict(self._db.execute("SELECT * FROM facts"))
            self.id = self.facts.get("file", "")
        except (sqlite3.Error, StartError) as error:
            self._db.close()
            raise self._explain(error) from None
        self._has_room = False
        self._thread = ThreadPoolExecutor(1, "sqlite")

    async def transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do all of the work durably, or raise Unavailable having done none of it."""

        def transaction() -> T:
            with self._db:
                return work(self._db)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, transaction)
        except sqlite3.Error as error:
            raise Unavailable(f"cannot use {self.path}: {error}") from None

    async def reserve_room(self) -> None:
        """See that a few rows can still be deleted once the disk is full.

        A transaction copies the pages that it changes to a second file, which keeps its greatest
        size for as long as we hold the lock.
        """
        if not self._has_room:
            self._has_room = True
            with contextlib.suppress(Unavailable):
                await self.transact(lambda db: db.executescript(_RESERVE))

    async def save(self, state: State) -> None:
        document = state.dump()
        row = document, xxh3_64_hexdigest(document)
        await self.transact(lambda db: db.execute("REPLACE INTO state VALUES (1, ?, ?)", row))

    async def remember(self, facts: dict[str, str], replacing: str) -> None:
        """Keep what this instance alone knows. Other facts whose names begin `replacing` go."""
        gone = {name for name in self.facts.keys() - facts.keys() if name.startswith(replacing)}
        changed = list(facts.items() - self.facts.items())

        def write(db: sqlite3.Connection) -> None:
            db.executemany("DELETE FROM facts WHERE name = ?", [(name,) for name in gone])
            db.executemany("REPLACE INTO facts VALUES (?, ?)", changed)

        if gone or changed:
            await self.transact(write)
            self.facts = {name: was for name, was in self.facts.items() if name not in gone} | facts

    def close(self) -> None:
        self._thread.shutdown()
        self._db.close()

    def _claim(self) -> int:
        """Return the schema's version, which is 0 for a new file."""
        db = self._db
        # In this mode the lock is held until the process ends, however it ends.
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK;")
        db.execute("PRAGMA synchronous = FULL")
        # Where the default is to zero every freed page, deleting needs as much room as it frees.
        db.execute("PRAGMA secure_delete = FAST")
        (application,) = db.execute("PRAGMA application_id").fetchone()
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if not (application or version or db.execute("SELECT 1 FROM sqlite_master").fetchone()):
            return 0
        if application != APPLICATION_ID:
            raise StartError(f"{self.path} is another program's database")
        if version > SCHEMA_VERSION:
            raise StartError(f"{self.path} was written by a newer release of ringproxy")
        if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])
        return int(version)

    def _migrate(self, version: int) -> None:
        if steps := "".join(_MIGRATIONS[version:]):
            self._db.executescript(
                f"BEGIN; {steps} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;"
            )

    def _read_state(self) -> State | None:
        row = self._db.execute("SELECT CAST(document AS BLOB), checksum FROM state").fetchone()
        if row is None:
            return None
        if xxh3_64_hexdigest(row[0]) != row[1]:
            raise sqlite3.DatabaseError("the membership does not match its checksum")
        return State.parse(row[0], str(self.path))

    def _explain(self, error: Exception) -> StartError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if isinstance(error, StartError):
            cause = str(error)
        elif code == sqlite3.SQLITE_BUSY:
            cause = f"{self.path} is in use by another instance; give each its own"
        elif isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
            cause = f"cannot use {self.path}: {error}"
        else:
            cause = f"{self.path} is damaged ({error}); restore it, or move it away to start afresh"
        return StartError(f"state.path: {cause}")

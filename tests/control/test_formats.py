"""What earlier releases stored opens whole. Add samples for a new format; never edit the old."""

import contextlib
import json
import sqlite3
from pathlib import Path

from proxy.control.invalidation.journal import Journal
from proxy.control.state.database import Database
from proxy.control.state.document import State

SAMPLES = Path(__file__).with_name("formats")
DOCUMENT_1 = (SAMPLES / "state-1.json").read_bytes()


def includes(whole, part):
    if isinstance(part, dict):
        return all(includes(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return all(includes(*pair) for pair in zip(whole, part, strict=True))
    return whole == part


def test_the_etcd_value_of_format_1():
    state = State.parse(DOCUMENT_1, "the sample")
    assert includes(state.model_dump(mode="json"), json.loads(DOCUMENT_1))
    assert state.membership.weights == {"c": 2.5, "nœud": 1}
    assert state.membership.transition.ramp.seconds > 59


async def test_the_sqlite_file_of_schema_1(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as db:
        db.executescript((SAMPLES / "sqlite-1.sql").read_text())
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        assert database.stored == State.parse(DOCUMENT_1, "the sample")
        journal = Journal(database, limit=100)
        await journal.load()
        (entry,) = await journal.read("", after=0, until=journal.head, limit=100)
    assert entry.payload.startswith(b"PURGE /page HTTP/1.1\r\n")
    assert (journal.cursors["name a"], journal.cursors["name gone"]) == (1, 0)

"""What earlier releases stored opens whole. Add samples for a new format; never edit the old."""

import contextlib
import dataclasses
import json
import pickle
import sqlite3
from pathlib import Path

from proxy.ipc.messages import Availability
from proxy.supervisor.handover import FORMAT, Handover
from proxy.supervisor.hints.journal import Journal
from proxy.supervisor.state.database import Database
from proxy.supervisor.state.document import State
from proxy.supervisor.stores.stamp import Known, Stamp, ring_of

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


def test_a_document_is_written_in_format_1_unless_it_needs_more():
    assert json.loads(State.parse(DOCUMENT_1, "the sample").dump()) == json.loads(DOCUMENT_1)
    for name in ("state-2.json", "state-2-replicas.json"):
        document = (SAMPLES / name).read_bytes()
        assert json.loads(State.parse(document, "the sample").dump()) == json.loads(document)


async def test_the_sqlite_file_of_schema_2_and_a_stamp_of_its_pool(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as db:
        db.executescript((SAMPLES / "sqlite-2.sql").read_text())
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        journal = Journal(database, limit=100)
        await journal.load()
        assert await journal.count("b", journal.cursors["store b"]) == 1
    membership = database.stored.membership
    stamp = Stamp.parse((SAMPLES / "stamp-1.json").read_bytes())
    assert (stamp.pool, stamp.epoch) == (database.facts["pool"], membership.epoch)
    assert (stamp.store, stamp.ring) == (membership.by_name["a"].store_id, ring_of(membership))
    assert Known.model_validate_json(database.facts[f"store {stamp.store}"]).run == stamp.run


def test_the_first_handover_is_read_and_its_workers_messages_have_the_same_fields():
    folder = Path(__file__).with_name("formats")
    handover = Handover.model_validate_json((folder / "handover-1.json").read_bytes())
    assert (handover.format, handover.workers) == (FORMAT, {2: 4})

    def check(value):
        if dataclasses.is_dataclass(value):
            assert vars(value).keys() == {field.name for field in dataclasses.fields(value)}
            value = vars(value)
        for inner in value.values() if isinstance(value, dict) else ():
            check(inner)

    messages = pickle.loads((folder / "handover-1.pickle").read_bytes())
    check(dict(enumerate(messages)))
    assert messages[3].nodes["a"].availability is Availability.DUE

"""The instances that share the state, and what each tells the others.

In etcd, an instance keeps its note at `instances/ID`, under a lease. It keeps another at
`roster/ID` with no lease, so one that has that key alone has gone without a word: it is **absent**.
"""

import asyncio
import contextlib
import logging
import time
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from config.address import Address, parse_address
from proxy.supervisor.errors import Unavailable
from proxy.supervisor.state.etcd import Value
from proxy.supervisor.state.mirror import Mirror
from proxy.supervisor.waiting import Signal

log = logging.getLogger(__name__)

LEASE_SECONDS = 5
RENEW_INTERVAL = 1
# How long an absent instance is remembered, once it no longer listens.
FORGET_AFTER = 3600


class Progress(BaseModel):
    moved: int = 0
    found: int = 0
    held_up: str | None = None
    refused: dict[str, str] = {}  # why each node that joins has not been admitted


class Note(BaseModel):
    """What an instance tells the others. The defaults describe 0.1.0, whose notes say little."""

    release: str = "0.1.0"
    host: str = ""
    listen: str = ""
    lease: str = ""
    written_at: float = Field(0, ge=0, lt=1e11)  # Unix time
    takes_purges: bool = False
    routings: list[str] | None = None  # those of its listeners, in order
    replicas: int = 1  # as its settings have it
    version: int = 0  # Its purges reach this membership's nodes.
    seen: int | None = None  # It acts on the hints up to this revision of etcd.
    trouble: str | None = None  # why it does not follow etcd
    slow_since: float | None = None  # when its oldest read began, if that is slow; Unix time
    # For stores:
    epoch: int | None = None  # It uses no older ring, and its older writes have finished.
    written_epoch: int = -1  # When it took up `epoch`, nobody had written under a later one.
    pool: str | None = None
    servers: dict[str, str] = {}  # the run of each store that it uses, by the member's id
    progress: Progress | None = None  # if it is moving keys

    @property
    def lasting(self) -> object:
        """What the roster must have."""
        return self.pool, self.listen, self.takes_purges

    @property
    def is_current(self) -> bool:
        """False for 0.1.0, which knows nothing of hints and stamps."""
        return self.seen is not None


class Peers:
    """A lone instance, which is its own leader."""

    def __init__(self, instance: str, own: Note) -> None:
        self.id = instance
        self.own = own
        self.others: dict[str, Note] = {}  # those that have a lease
        self.absent: dict[str, Note] = {}
        self.cut_off: set[str] = set()  # the absent that may still be taking requests
        self.trouble: str | None = None  # why etcd cannot be used
        self.joined_at = 0.0  # when the lease was last renewed, by `monotonic`
        self.changed = Signal()

    @property
    def in_touch(self) -> bool:
        """Whether the others count this instance among them."""
        return True

    @property
    def is_leader(self) -> bool:
        return True

    @property
    def pool(self) -> str | None:
        """The id of the stores' pool, as the longest-standing instance has it."""
        return None

    def tell(self, **changes: Any) -> None:
        if any(getattr(self.own, name) != value for name, value in changes.items()):
            self.own = self.own.model_copy(update=changes)
            self.changed.notify()

    def set_listen(self, address: Address) -> None:
        self.tell(listen=str(address))

    def lagging(self, version: int) -> str | None:
        """An instance that may be taking purges without knowing this version's nodes."""
        late = (
            name for name, note in self.others.items() if note.is_current and note.version < version
        )
        return next(late, None) or next(iter(self.cut_off), None)

    @property
    def any_takes_purges(self) -> bool:
        notes = (self.own, *self.others.values(), *self.absent.values())
        return any(note.takes_purges for note in notes)

    @property
    def route_alike(self) -> bool:
        return all(note.routings in (None, self.own.routings) for note in self.others.values())

    @property
    def outdated(self) -> str | None:
        """An instance that would exit if the stores' ring were changed."""
        return next((name for name, note in self.others.items() if not note.is_current), None)

    def describe(self, instance: str) -> str:
        note = self.others.get(instance) or self.absent.get(instance)
        return f"instance {instance}" + (f" on {note.host}" if note and note.host else "")

    async def last_heard(self, instance: str) -> float:
        return time.time()

    async def until_retried(self) -> None:
        """Wait until this instance is in touch, or an attempt that began after now has failed."""

    async def join(self) -> None:
        pass

    async def run(self) -> None:
        pass

    async def leave(self) -> None:
        pass


class EtcdPeers(Peers):
    """The instance that has had its lease for longest leads."""

    def __init__(self, instance: str, own: Note, mirror: Mirror) -> None:
        super().__init__(instance, own)
        self.changed = mirror.changed
        self._mirror = mirror
        self._etcd = mirror.etcd
        self._good_until = 0.0
        self._failed_at = 0.0  # when the last `join` that failed began
        self._written: Note | None = None  # None if etcd may lack our note, or our roster entry
        self._own_revisions = {"instances": 0, "roster": 0}
        self._roster: dict[str, Note] = {}
        self._last_seen: dict[str, float] = {}
        self._listen = parse_address(own.listen)
        self._ip: str | None = None  # by which the others reach this host
        mirror.follow("instances", self._on_note)
        mirror.follow("roster", self._on_roster)

    @property
    def in_touch(self) -> bool:
        return time.monotonic() < self._good_until

    @property
    def is_leader(self) -> bool:
        live = self._oldest_first("instances", [self.id, *self.others])
        return self.in_touch and live[:1] == [self.id]

    @property
    def pool(self) -> str | None:
        notes = (self._roster[name] for name in self._oldest_first("roster", list(self._roster)))
        return next((note.pool for note in notes if note.pool), None)

    def set_listen(self, address: Address) -> None:
        self._listen, ip = address, address.host in ("0.0.0.0", "::") and self._ip
        super().set_listen(Address(ip, address.port) if ip else address)

    async def last_heard(self, instance: str) -> float:
        if note := self.others.get(instance):
            with contextlib.suppress(Unavailable):
                if note.lease and self.in_touch:
                    return time.time() - await self._etcd.seconds_since_renewal(note.lease)
            return time.time() - (0 if self.in_touch else time.monotonic() - self._good_until)
        if note := self.absent.get(instance):
            return self._last_seen.get(instance, note.written_at)
        return time.time()

    async def until_retried(self) -> None:
        now = time.monotonic()
        await self.changed.until(lambda: self.in_touch or self._failed_at > now)

    async def join(self) -> None:
        """Renew the lease, or take a new one. `trouble` says if that has failed."""
        began = time.monotonic()
        try:
            if not (self.own.lease and await self._etcd.renew(self.own.lease)):
                self._good_until = 0
                await self._register()
            self._good_until = began + LEASE_SECONDS - 1
        except Unavailable as error:
            if self.trouble is None:
                log.error("serving on the last ring: %s", error)
            self.trouble, self._failed_at = str(error), began
        else:
            if self.trouble:
                log.info("etcd is back")
            self.trouble, self.joined_at = None, time.monotonic()
        self.changed.notify()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for job in (self._mirror.run(), self._keep_note(), self._look_for_absent()):
                group.create_task(job)
            while True:
                await asyncio.sleep(RENEW_INTERVAL if self.trouble is None else 0.25)
                await self.join()

    async def leave(self) -> None:
        if self.own.lease:
            with contextlib.suppress(Unavailable):
                await self._etcd.write([self._etcd.delete(f"roster/{self.id}")], patience=0)
                await self._etcd.revoke(self.own.lease)

    async def _register(self) -> None:
        """The note comes before the reading, so any later hint waits for this instance."""
        self._ip = await self._etcd.own_ip()
        self.set_listen(self._listen)
        lease = await self._etcd.grant(LEASE_SECONDS)
        await self._write(self.own.model_copy(update={"lease": lease, "seen": 0}), enrol=True)
        await self._mirror.load()
        self.tell(lease=lease, seen=0)

    async def _keep_note(self) -> None:
        while True:
            await self.changed.until(lambda: self.in_touch and self.own != self._written)
            last, self._written = self._written, self.own
            try:
                await self._write(self.own, enrol=last is None or last.lasting != self.own.lasting)
            except Unavailable:
                self._written = None
                await asyncio.sleep(0.25)

    async def _write(self, note: Note, enrol: bool) -> None:
        data = note.model_copy(update={"written_at": time.time()}).model_dump_json().encode()
        operations = [self._etcd.put(f"instances/{self.id}", data, note.lease)]
        if enrol:
            operations.append(self._etcd.put(f"roster/{self.id}", data))
        await self._etcd.write(operations)

    async def _look_for_absent(self) -> None:
        """An instance that has lost etcd still listens, and one that has died does not."""
        while True:
            await self.changed.until(lambda: self.absent)
            for name, note in list(self.absent.items()):
                if await self._listens(note) and name in self.absent:
                    self.cut_off.add(name)
                    continue
                self.cut_off.discard(name)
                if time.time() - self._last_seen.setdefault(name, time.time()) > FORGET_AFTER:
                    forget = [self._etcd.delete(f"roster/{name}")]
                    with contextlib.suppress(Unavailable):
                        await self._etcd.write([self._etcd.when(f"instances/{name}", 0, forget)])
            self.changed.notify()
            await asyncio.sleep(RENEW_INTERVAL / 2)

    async def _listens(self, note: Note) -> bool:
        with contextlib.suppress(ValueError, OSError):
            address = parse_address(note.listen)
            taken = any(note.listen == live.listen for live in (self.own, *self.others.values()))
            if not taken and (note.host == self.own.host or not address.is_loopback):
                async with asyncio.timeout(1):
                    _, writer = await asyncio.open_connection(address.host, address.port)
                writer.close()
                return True
        return False

    def _on_note(self, name: str, value: Value) -> None:
        if name == self.id:
            self._on_own("instances", value)
        elif "/" not in name:
            if value.revision:
                self.others[name] = _read_note(value)
            elif self.others.pop(name, None) and name in self._roster:
                self._last_seen[name] = time.time() - LEASE_SECONDS
            self._sort_out(name)

    def _on_roster(self, name: str, value: Value) -> None:
        if name == self.id:
            self._on_own("roster", value)
        if value.revision and "/" not in name:
            self._roster[name] = _read_note(value)
        else:
            self._roster.pop(name, None)
            self._last_seen.pop(name, None)
        self._sort_out(name)

    def _on_own(self, folder: str, value: Value) -> None:
        if value.revision < self._own_revisions[folder]:  # deleted, or restored from a backup
            self._written = None
        self._own_revisions[folder] = value.revision

    def _sort_out(self, name: str) -> None:
        if name in self._roster and name not in self.others and name != self.id:
            self.absent[name] = self._roster[name]
            self.cut_off.add(name)  # until it is found not to listen
        else:
            self.absent.pop(name, None)
            self.cut_off.discard(name)

    def _oldest_first(self, folder: str, names: list[str]) -> list[str]:
        values = {name: self._mirror.values.get(f"{folder}/{name}") for name in names}
        return [name for _, name in sorted((v.created, name) for name, v in values.items() if v)]


def _read_note(value: Value) -> Note:
    try:
        return Note.model_validate_json(value.data)
    except ValidationError:
        return Note(release="unknown", trouble="its note in etcd cannot be read")

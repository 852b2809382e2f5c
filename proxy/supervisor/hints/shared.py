"""Hints in etcd, where every instance sees them and any can deliver them.

Under `hints/IDENTITY/`, there are:

    batch/ID-COUNT   some invalidations
    lost             there were too many to keep, so the node must be emptied
    held/INSTANCE    the node was away from the pool, and that instance's journal has its purges

`claims/IDENTITY` names the instance that is delivering them, and goes with its lease.
"""

import asyncio
import contextlib
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from urllib.parse import quote, unquote

from proxy.supervisor.errors import Unavailable
from proxy.supervisor.hints.batches import pack, unpack
from proxy.supervisor.hints.formers import Formers
from proxy.supervisor.hints.journal import MAX_BYTES, MAX_CURSORS
from proxy.supervisor.state.etcd import Json, Value
from proxy.supervisor.state.mirror import Mirror
from proxy.supervisor.state.peers import LEASE_SECONDS, Peers

# etcd's own limits are 128 operations and 1.5 MiB.
MAX_OPERATIONS = 60
# What a key costs beyond its value, here and in etcd.
KEY_BYTES = 500
# Clients are waiting, and there is the journal to fall back on.
PATIENCE = 2.5

Identities = frozenset[str]


@dataclass
class Hints:
    """Those of one identity."""

    since: int  # the revision from which it has had some, without a break
    batches: dict[str, bytes] = field(default_factory=dict)
    marks: set[str] = field(default_factory=set)  # its other keys
    count: int = 0
    size: int = 0


class SharedHints:
    def __init__(
        self, mirror: Mirror, peers: Peers, limit: int, on_change: Callable[[], None]
    ) -> None:
        self.by_identity: dict[str, Hints] = {}
        self._mirror = mirror
        self._etcd = mirror.etcd
        self._peers = peers
        self.limit = limit
        self._on_change = on_change
        self._size = 0
        self._newest = 0  # the revision of the last hint
        self._newest_identity = 0  # the last `since`
        self._queue: list[tuple[Identities, list[bytes], asyncio.Future[int | Unavailable]]] = []
        self._queued = asyncio.Event()
        self._releases: asyncio.Queue[tuple[str, Value]] = asyncio.Queue()
        self.formers = Formers(mirror)
        mirror.follow("hints", self._on_key)
        mirror.on_rewind = self._on_rewind

    @property
    def is_loaded(self) -> bool:
        return self._mirror.revision > 0

    def of(self, identities: Iterable[str]) -> list[Hints]:
        return [self.by_identity[i] for i in identities if i in self.by_identity]

    def marks(self, identities: Iterable[str]) -> set[str]:
        return {mark for hints in self.of(identities) for mark in hints.marks}

    def next_batches(self, identities: Identities, limit: int) -> tuple[list[str], list[bytes]]:
        """Some keys, and the invalidations in them. A batch may be under several identities."""
        keys, batches = [], {}
        for identity in identities & self.by_identity.keys():
            for name, data in islice(self.by_identity[identity].batches.items(), limit):
                keys.append(_key(identity, name))
                batches[name] = data
        return keys, [payload for data in batches.values() for payload in unpack(data)]

    async def add(self, identities: Identities, payloads: list[bytes]) -> None:
        """Return once every instance holds the node out for these. Raise Unavailable otherwise."""
        if not self._peers.in_touch:
            raise Unavailable("etcd cannot be reached")
        written: asyncio.Future[int | Unavailable] = asyncio.get_running_loop().create_future()
        self._queue.append((identities, payloads, written))
        self._queued.set()
        if isinstance(outcome := await written, Unavailable):
            raise Unavailable(str(outcome))
        await self._until_seen(identities, outcome)

    async def mark(self, identities: Collection[str], mark: str) -> None:
        await self._put([self._etcd.put(_key(identity, mark), b"") for identity in identities])

    async def list_as_former(self, identities: Iterable[str]) -> None:
        await self._put(self.formers.listing(identities))

    async def spread(self, identities: Identities) -> None:
        """Put under each of a node's identities what is under any, since it may lose that one."""
        keys: dict[str, bytes] = {}
        for hints in self.of(identities):
            keys |= hints.batches | dict.fromkeys(hints.marks, b"")
        copies = {_key(i, name): data for i in identities for name, data in keys.items()}
        await self._put(
            [self._etcd.put(k, v) for k, v in copies.items() if k not in self._mirror.values]
        )

    async def remove(self, keys: Iterable[str]) -> None:
        keys = list(keys)
        await self._write([self._etcd.delete(key) for key in keys])
        await self._until(lambda: not any(key in self._mirror.values for key in keys))

    async def unmark(self, identities: Iterable[str], mark: str) -> None:
        await self.remove(_key(identity, mark) for identity in identities)

    async def clear(self, identities: Collection[str]) -> None:
        """The node has been emptied."""
        had = self.of(identities)
        await self._write([self._etcd.delete_folder(_key(identity, "")) for identity in identities])
        await self._until(lambda: not any(now is was for now in self.of(identities) for was in had))

    def is_claimed(self, identity: str) -> bool:
        """By another instance."""
        claim = self._mirror.values.get(_claim_key(identity))
        return claim is not None and claim.data != self._peers.own.lease.encode()

    @contextlib.asynccontextmanager
    async def claim(self, identity: str) -> AsyncIterator[Callable[[], bool]]:
        """Gives a test of whether this instance, and no other, may deliver the identity's hints.

        A delete that came twice could come after a later write.
        """
        key, lease = _claim_key(identity), self._peers.own.lease

        def is_ours() -> bool:
            claim = self._mirror.values.get(key, Value())
            return self._peers.in_touch and claim.data == lease.encode()

        try:
            # A release that is still on its way is void once the claim has been written again.
            revision = self._mirror.values[key].revision if is_ours() else 0
            put = [self._etcd.put(key, lease.encode(), lease)]
            await self._write([self._etcd.when(key, revision, put, [self._etcd.when(key, 0, put)])])
            await self._until(lambda: self._mirror.values.get(key, Value()).revision > revision, 1)
            yield is_ours
        finally:
            self._releases.put_nowait((key, self._mirror.values.get(key, Value())))

    async def keep_releasing(self) -> None:
        """Run for ever, giving up the claims that are no longer in use."""
        while True:
            key, claim = await self._releases.get()
            while (
                claim.data == self._peers.own.lease.encode()
                and self._mirror.values.get(key) == claim
            ):
                try:
                    await self._write(
                        [self._etcd.when(key, claim.revision, [self._etcd.delete(key)])]
                    )
                    break
                except Unavailable:
                    await asyncio.sleep(0.5)

    async def keep_writing(self) -> None:
        """Run for ever. The hints that come during one write share the next."""
        while True:
            await self._queued.wait()
            self._queued.clear()
            queue, self._queue = self._queue, []
            payloads: defaultdict[Identities, list[bytes]] = defaultdict(list)
            for identities, some, _ in queue:
                payloads[identities] += some
            outcome: int | Unavailable
            try:
                outcome = await self._write(list(self._operations(payloads)))
            except Unavailable as error:
                outcome = error
            for _, _, written in queue:
                if not written.done():
                    written.set_result(outcome)
            with contextlib.suppress(Unavailable):
                await self._make_room()

    async def keep_acknowledging(self, hold_out: Callable[[], Awaitable[None]]) -> None:
        """Run for ever. `hold_out` returns when no worker uses a node that has hints."""
        changed, peers = self._mirror.changed, self._peers
        while True:
            await changed.until(lambda: self._newest > (peers.own.seen or 0))
            # More hints for a node that is out already seldom have anybody waiting.
            await changed.until(lambda: self._newest_identity > (peers.own.seen or 0), 0.25)
            revision = max(self._newest, self._mirror.revision)
            await hold_out()
            peers.tell(seen=min(revision, self._mirror.revision))  # in case of a rewind

    def _operations(self, payloads: dict[Identities, list[bytes]]) -> Iterator[Json]:
        for identities, some in payloads.items():
            for count, data in pack(some):
                name = f"batch/{secrets.token_hex(8)}-{count}"
                for identity in identities:
                    put = self._etcd.put(_key(identity, name), data)
                    yield self._etcd.when(_key(identity, "lost"), 0, [put])

    async def _make_room(self) -> None:
        everyone = self.by_identity
        full = [identity for identity, hints in everyone.items() if hints.count > self.limit]
        if self._size > MAX_BYTES:
            full.append(max(everyone, key=lambda identity: everyone[identity].size))
        if len(everyone) > MAX_CURSORS:  # Most are of nodes that left long ago.
            oldest = sorted(everyone, key=lambda identity: everyone[identity].since)[:1000]
            await self._write([self._etcd.delete_folder(_key(i, "held/")) for i in oldest])
        for identity in full:
            lost = self._etcd.put(_key(identity, "lost"), b"")
            await self._write([lost, self._etcd.delete_folder(_key(identity, "batch/"))])

    async def _put(self, operations: list[Json]) -> None:
        revision = await self._write(operations)
        await self._until(lambda: self._mirror.revision >= revision)

    async def _write(self, operations: list[Json]) -> int:
        revision, size = 0, 0
        chunk: list[Json] = []
        for operation in operations:
            weight = len(str(operation))
            if chunk and (len(chunk) == MAX_OPERATIONS or size + weight > 1 << 20):
                revision, chunk, size = await self._etcd.write(chunk, PATIENCE), [], 0
            chunk.append(operation)
            size += weight
        return await self._etcd.write(chunk, PATIENCE) if chunk else revision

    async def _until_seen(self, identities: Identities, revision: int) -> None:
        # A write that changed nothing has no revision of its own.
        await self._until(
            lambda: self._mirror.revision >= revision or "lost" in self.marks(identities)
        )

        def is_seen() -> bool:
            since = min((hints.since for hints in self.of(identities)), default=0)
            notes = self._peers.others.values()
            return all(note.seen is None or note.seen >= since for note in notes)

        await self._until(is_seen, LEASE_SECONDS + PATIENCE)

    async def _until(self, condition: Callable[[], object], seconds: float = 2 * PATIENCE) -> None:
        if not await self._mirror.changed.until(condition, seconds):
            raise Unavailable("etcd, or another instance, has not confirmed it in time")

    def _on_rewind(self) -> None:
        self._newest = self._newest_identity = 0
        self._peers.tell(seen=0)

    def _on_key(self, key: str, value: Value) -> None:
        quoted, _, name = key.partition("/")
        identity = unquote(quoted)
        hints = self.by_identity.get(identity) or Hints(value.created)
        was, size = (bool(hints.batches), len(hints.marks)), hints.size
        if name.startswith("batch/"):
            if (old := hints.batches.pop(name, None)) is not None:
                hints.count, hints.size = (
                    hints.count - _count(name),
                    hints.size - len(old) - KEY_BYTES,
                )
            if value.revision:
                hints.batches[name] = value.data
                hints.count += _count(name)
                hints.size += len(value.data) + KEY_BYTES
        else:
            (hints.marks.add if value.revision else hints.marks.discard)(name)
        self._size += hints.size - size
        if not (hints.batches or hints.marks):
            self.by_identity.pop(identity, None)
        elif identity not in self.by_identity:
            self.by_identity[identity], self._newest_identity = hints, value.created
        self._newest = max(self._newest, value.revision)
        if was != (bool(hints.batches), len(hints.marks)):
            self._on_change()


def _key(identity: str, name: str) -> str:
    return f"hints/{quote(identity, safe='')}/{name}"


def _claim_key(identity: str) -> str:
    return f"claims/{quote(identity, safe='')}"


def _count(name: str) -> int:
    digits = name.rpartition("-")[2]
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 10 else 1

"""Which instance moves a store's keys, and whether the others are ready for it to."""

import contextlib
import secrets

from pydantic import BaseModel, ValidationError

from proxy.control.errors import Refusal
from proxy.control.state.etcd import Etcd

LEASE_SECONDS = 10


class Progress(BaseModel):
    moved: int = 0
    found: int = 0


class Note(BaseModel):
    """What an instance tells the others."""

    version: int = 0  # It routes by this membership, and its older writes have finished.
    progress: Progress | None = None  # if it is moving keys


class Peers:
    """A lone instance, which is its own leader."""

    def __init__(self) -> None:
        self.notes: list[Note] = []  # every instance's; empty if they are not known
        self.is_leader = False

    async def exchange(self, own: Note) -> None:
        self.notes, self.is_leader = [own], True

    async def leave(self) -> None:
        pass


class EtcdPeers(Peers):
    """Each instance keeps its note in etcd under a lease. The oldest leads."""

    def __init__(self, etcd: Etcd) -> None:
        super().__init__()
        self._etcd = etcd
        self._name = secrets.token_hex(8)
        self._lease: str | None = None
        self._written: Note | None = None

    async def exchange(self, own: Note) -> None:
        try:
            if self._lease is None or not await self._etcd.renew(self._lease):
                self._lease, self._written = await self._etcd.grant(LEASE_SECONDS), None
            if own != self._written:
                await self._etcd.put_instance(self._name, own.model_dump_json(), self._lease)
                self._written = own
            instances = await self._etcd.instances()
            self.notes = [Note.model_validate_json(note) for note in instances.values()]
            self.is_leader = next(iter(instances), None) == self._name
        except (Refusal, ValidationError):
            self.notes, self.is_leader = [], False

    async def leave(self) -> None:
        if self._lease is not None:
            with contextlib.suppress(Refusal):
                await self._etcd.revoke(self._lease)

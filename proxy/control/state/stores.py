"""The two homes of the state: this host's file, or etcd with that file as its copy."""

import asyncio
import logging

from config.settings import Settings
from proxy.control.errors import StartError, Unavailable
from proxy.control.state.database import Database
from proxy.control.state.document import State, shape_differences, shape_of
from proxy.control.state.etcd import Etcd, Value
from proxy.control.state.peers import EtcdPeers, Peers

log = logging.getLogger(__name__)


class LocalStore:
    """The state is this instance's alone."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._shape = shape_of(settings)
        self._moves_keys = settings.moves_keys
        self._database = database
        self.peers = Peers()
        self._state = database.stored or State()

    @property
    def takes_config(self) -> bool:
        """Whether the configured nodes have a say."""
        return True

    @property
    def is_written(self) -> bool:
        """False if the state must be committed even though nothing has changed."""
        return True

    async def open(self) -> State:
        self._check_reshaping()
        if self._state.shape != self._shape:
            await self.commit(self._state.but(shape=self._shape))
        return self._state

    def _check_reshaping(self) -> None:
        """Raise StartError if the last run's nodes cannot safely be used with today's settings."""
        if differences := shape_differences(self._shape, self._state.shape, "the last run"):
            was, path = self._state.shape, self._database.path
            if self._state.membership.nodes and was["backend"] != self._shape["backend"]:
                raise StartError(
                    f"{path} belongs to a pool whose backend is {was['backend']}; "
                    "move it away, or choose another file with --state"
                )
            moved_keys = was["backend"] != "http" and was["store.key_prefix"]
            if self._state.membership.nodes and (self._moves_keys or moved_keys):
                raise StartError(
                    f"{differences}. Old copies would be left on the nodes, and could be served "
                    f"later: empty the nodes and move {path} away, or change it back"
                )
            log.warning("keys will land on other nodes than before: %s", differences)

    async def latest(self) -> State:
        return self._state

    async def commit(self, state: State) -> bool:
        """Replace what `latest` gave. Return False if another instance has got there first."""
        await self._database.save(state)
        self._state = state
        return True

    async def wait_for_change(self) -> None:
        await asyncio.Event().wait()

    async def close(self) -> None:
        pass


class EtcdStore(LocalStore):
    """The state is shared. The file keeps a copy, for a start while etcd is unreachable."""

    def __init__(self, settings: Settings, database: Database) -> None:
        super().__init__(settings, database)
        assert settings.state.etcd is not None
        self._etcd = Etcd(settings.state.etcd)
        self.peers = EtcdPeers(self._etcd)
        self._revision: int | None = None

    @property
    def takes_config(self) -> bool:
        return not self.is_written

    @property
    def is_written(self) -> bool:
        return self._revision != 0

    async def open(self) -> State:
        try:
            return await self.latest()
        except Unavailable as error:
            self._check_shape(self._state, "the last state that this instance saw")
            what = "the last ring" if self._state.membership.version else "no nodes"
            log.warning("starting with %s: %s", what, error)
            return self._state

    async def latest(self) -> State:
        await self._accept(await self._etcd.read())
        return self._state

    async def commit(self, state: State) -> bool:
        assert self._revision is not None
        document = state.model_dump_json().encode()
        value = await self._etcd.swap(self._revision, document)
        await self._accept(value)
        # An attempt that seemed to fail may have been applied, and even built upon since.
        return value.data == document or any(
            event.id == state.history[-1].id and event.version == state.membership.version
            for event in self._state.history
            if state.history
        )

    async def wait_for_change(self) -> None:
        await self._etcd.wait_for_change()

    async def close(self) -> None:
        await self.peers.leave()
        await self._etcd.close()

    async def _accept(self, value: Value) -> None:
        if value.revision == 0:
            # An empty prefix is seeded from what this instance has, so that nothing is lost.
            if self._state.shape != self._shape:
                self._check_reshaping()
                self._state = self._state.but(shape=self._shape)
        elif value.revision != self._revision:
            state = State.parse(value.data, f"etcd's {self._etcd.key}")
            self._check_shape(state, "the cluster")
            theirs, ours = state.membership.version, self._state.membership.version
            if theirs < ours:
                log.warning(
                    "the membership goes back from version %d to etcd's %d; "
                    "if etcd has lost data, make the later changes again",
                    *(ours, theirs),
                )
            self._state = state
            try:
                await self._database.save(state)
            except Unavailable as error:
                log.error("the local copy of the membership is out of date: %s", error)
        self._revision = value.revision

    def _check_shape(self, state: State, whose: str) -> None:
        if differences := shape_differences(self._shape, state.shape, whose):
            raise StartError(f"this instance would place keys differently: {differences}")


def open_store(settings: Settings, database: Database) -> LocalStore:
    return (EtcdStore if settings.state.etcd else LocalStore)(settings, database)

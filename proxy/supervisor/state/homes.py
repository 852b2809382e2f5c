"""The two homes of the state: this host's file, or etcd with that file as its copy."""

import asyncio
import logging
import socket

from xxhash import xxh3_64_hexdigest

from proxy.supervisor.context import PoolContext
from proxy.supervisor.errors import StartError, Unavailable
from proxy.supervisor.release import RELEASE
from proxy.supervisor.state.database import Database
from proxy.supervisor.state.document import State, shape_differences, shape_of
from proxy.supervisor.state.etcd import Etcd, Value
from proxy.supervisor.state.mirror import Mirror
from proxy.supervisor.state.peers import EtcdPeers, Note, Peers
from ring import RingError, check_weights

log = logging.getLogger(__name__)


_MOVING = {"store.move_keys": True}


class _OtherShape(StartError):
    """The state was made with settings that place keys differently."""


class LocalHome:
    """The state is this instance's alone."""

    def __init__(self, context: PoolContext, database: Database) -> None:
        settings = context.settings
        self._shape = shape_of(settings)
        self._moves_keys = settings.moves_keys
        self.database = database
        host = socket.gethostname()
        # A copy of the file, on another host or at another path, is another instance.
        instance = xxh3_64_hexdigest(f"{database.id} {host} {database.path}".encode())[:12]
        own = Note(
            release=RELEASE,
            host=host,
            listen=str(context.listen),
            seen=0,
            takes_purges=context.takes_purges,
            replicas=settings.ring.replicas,
            routings=sorted(set(context.routings.values())),
        )
        self.peers = Peers(instance, own)
        self.mirror: Mirror | None = None
        self._state = database.stored or State()

    @property
    def takes_config(self) -> bool:
        """Whether the configured nodes have a say."""
        return True

    @property
    def is_written(self) -> bool:
        """False if the state must be committed even though nothing has changed."""
        return True

    def is_latest(self, epoch: int) -> bool:
        """Whether no instance can have gone past this epoch without waiting for this one."""
        return True

    def take_up(self, context: PoolContext) -> None:
        """The settings have been reloaded."""
        self._shape = shape_of(context.settings)
        routings = sorted(set(context.routings.values()))
        self.peers.tell(takes_purges=context.takes_purges, routings=routings)
        self.peers.tell(replicas=context.settings.ring.replicas)
        self.peers.set_listen(context.listen)

    async def reshape(self) -> State | None:
        """The state, if the reloaded settings place keys otherwise than it had on record."""
        return await self.open() if self._state.shape != self._shape else None

    async def open(self) -> State:
        self._check_reshaping()
        if self._state.shape != self._shape:
            await self.commit(self._state.but(shape=self._shape))
        return self._state

    def _check_reshaping(self) -> None:
        """Raise StartError if the last run's nodes cannot safely be used with today's settings."""
        if differences := shape_differences(self._shape, self._state.shape, "the last run"):
            was, path = self._state.shape, self.database.path
            if self._state.membership.nodes and was["backend"] != self._shape["backend"]:
                raise StartError(
                    f"{path} belongs to a pool whose backend is {was['backend']}; "
                    "move it away, or choose another file with --state, or another pool name"
                )
            moved_keys = was["backend"] != "http" and was.get(
                "store.move_keys", was["store.key_prefix"]
            )
            if not moved_keys and was | _MOVING == self._shape | _MOVING:
                return  # The stores are stamped with the keys that they have, as a new pool's are.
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
        await self.database.save(state)
        self._state = state
        return True

    async def wait_for_change(self) -> None:
        await asyncio.Event().wait()

    async def close(self) -> None:
        pass


class EtcdHome(LocalHome):
    """The state is shared. The file keeps a copy, for a start while etcd is unreachable."""

    def __init__(self, context: PoolContext, database: Database) -> None:
        super().__init__(context, database)
        assert context.etcd is not None
        self._placement = context.settings.ring.build_placement()
        self._etcd = Etcd(context.etcd)
        self.mirror = self._mirror = Mirror(self._etcd)
        self.peers = EtcdPeers(self.peers.id, self.peers.own, self.mirror)
        self._revision: int | None = None
        self._noticed: int | None = None  # the revision at which `wait_for_change` last returned

    @property
    def takes_config(self) -> bool:
        return not self.is_written

    @property
    def is_written(self) -> bool:
        return self._revision != 0

    def is_latest(self, epoch: int) -> bool:
        is_read = self._mirror.values.get("state", Value()).revision <= (self._revision or 0)
        return self.peers.in_touch and is_read and self._state.membership.epoch == epoch

    def take_up(self, context: PoolContext) -> None:
        super().take_up(context)
        assert context.etcd is not None
        self._etcd.configure(context.etcd)

    async def reshape(self) -> None:
        """No reload may do that to a shared state."""

    async def open(self) -> State:
        if not self.peers.trouble:  # or the last supervisor has just tried
            await self.peers.join()
        try:
            if self.peers.trouble:
                raise Unavailable(self.peers.trouble)
            await self._accept(await self._etcd.read("state"))
        except (Unavailable, _OtherShape) as error:
            # An instance that has run with these settings is not the one that has changed.
            if isinstance(error, _OtherShape) and self._state.shape != self._shape:
                raise
            self._check_shape(self._state, "the last state that this instance saw")
            what = "the last ring" if self._state.membership.version else "no nodes"
            log.warning("starting with %s: %s", what, error)
        return self._state

    async def latest(self) -> State:
        await self._follow(await self._etcd.read("state"))
        return self._state

    async def commit(self, state: State) -> bool:
        assert self._revision is not None
        document = state.dump()
        value = await self._etcd.swap("state", self._revision, document)
        await self._follow(value)
        # An attempt that seemed to fail may have been applied, and even built upon since.
        return value.data == document or any(
            event.id == state.history[-1].id and event.version == state.membership.version
            for event in self._state.history
            if state.history
        )

    async def wait_for_change(self) -> None:
        def is_news() -> bool:
            return self._mirror.values.get("state", Value()).revision != self._noticed

        await self._mirror.changed.until(is_news)
        self._noticed = self._mirror.values.get("state", Value()).revision

    async def close(self) -> None:
        await self._etcd.close()

    async def _follow(self, value: Value) -> None:
        """Whatever etcd holds, a running instance goes on."""
        try:
            await self._accept(value)
        except StartError as error:
            raise Unavailable(str(error)) from None

    async def _accept(self, value: Value) -> None:
        if value.revision == 0:
            # An empty prefix is seeded from what this instance has, so that nothing is lost.
            if self._state.shape != self._shape:
                self._check_reshaping()
                self._state = self._state.but(shape=self._shape)
        elif value.revision != self._revision:
            state = self._read(value)
            theirs, ours = state.membership.version, self._state.membership.version
            if theirs < ours:
                log.warning(
                    "the membership goes back from version %d to etcd's %d; "
                    "if etcd has lost data, make the later changes again",
                    *(ours, theirs),
                )
            self._state = state
            try:
                await self.database.save(state)
            except Unavailable as error:
                log.error("the local copy of the membership is out of date: %s", error)
        self._revision = value.revision

    def _read(self, value: Value) -> State:
        """What cannot be served by must not replace the local copy."""
        where = f"etcd's {self._etcd.prefix}state"
        try:
            state = State.parse(value.data, where)
        except StartError as error:
            raise Unavailable(str(error)) from None
        self._check_shape(state, "the cluster")
        membership = state.membership
        try:
            for weights in membership.all_weights:
                check_weights(weights, self._placement)
        except RingError as error:
            raise Unavailable(f"{where} is damaged: {error}") from None
        if len(membership.by_name) != len(membership.nodes):
            raise Unavailable(f"{where} is damaged: two nodes have one name")
        return state

    def _check_shape(self, state: State, whose: str) -> None:
        if differences := shape_differences(self._shape, state.shape, whose):
            raise _OtherShape(f"this instance would place keys differently: {differences}")


def open_home(context: PoolContext, database: Database) -> LocalHome:
    return (EtcdHome if context.etcd else LocalHome)(context, database)

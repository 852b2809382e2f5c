"""A copy of everything under the etcd prefix, which one watch keeps current."""

import asyncio
import contextlib
from collections.abc import Callable

from proxy.supervisor.errors import Unavailable
from proxy.supervisor.state.etcd import Etcd, Value
from proxy.supervisor.waiting import Signal

# Takes a key's name within its folder, and its value, which has revision 0 if it was deleted.
Follower = Callable[[str, Value], None]


class Mirror:
    def __init__(self, etcd: Etcd) -> None:
        self.etcd = etcd
        self.values: dict[str, Value] = {}
        self.revision = 0  # The followers have had everything up to this.
        self.changed = Signal()
        self.on_rewind: Callable[[], None] = lambda: None  # etcd has been emptied or restored
        self._followers: dict[str, Follower] = {}
        self._is_whole = False
        self._loading = asyncio.Lock()

    def follow(self, folder: str, follower: Follower) -> None:
        self._followers[folder] = follower

    async def load(self) -> None:
        """Read everything afresh. Raise Unavailable if that fails."""
        async with self._loading:
            self._is_whole = False
            values, revision = await self.etcd.read_all()
            if revision < self.revision:
                self._apply(dict.fromkeys(self.values, Value()), 0)
                self.on_rewind()
            gone = dict.fromkeys(self.values.keys() - values.keys(), Value())
            self._apply(gone | values, revision)
            self._is_whole = True

    async def run(self) -> None:
        while True:
            pause = asyncio.get_running_loop().time() + 0.25
            try:
                if not self._is_whole:
                    await self.load()
                async with contextlib.aclosing(self.etcd.watch(self.revision)) as watch:
                    async for values, revision in watch:
                        async with self._loading:  # or an older reading could undo these
                            if revision > self.revision:
                                self._apply(values, revision)
            except Unavailable:
                self._is_whole = False
            await asyncio.sleep(pause - asyncio.get_running_loop().time())

    def _apply(self, values: dict[str, Value], revision: int) -> None:
        self.revision = revision
        for name, value in values.items():
            if value != self.values.get(name, Value()):
                self.values[name] = value
                if not value.revision:
                    del self.values[name]
                folder, _, rest = name.partition("/")
                if follower := self._followers.get(folder):
                    follower(rest, value)
        self.changed.notify()

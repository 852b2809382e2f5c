"""The identities of the caches that have left the pool, as `former/IDENTITY` in etcd.

An instance that never knew such a cache must keep its purges for it all the same.
"""

from collections.abc import Iterable
from urllib.parse import quote, unquote

from proxy.supervisor.hints.journal import MAX_CURSORS
from proxy.supervisor.state.etcd import Json, Value
from proxy.supervisor.state.mirror import Mirror


class Formers:
    def __init__(self, mirror: Mirror) -> None:
        self._etcd = mirror.etcd
        self._created: dict[str, int] = {}
        self._news: set[str] = set()
        mirror.follow("former", self._on_key)

    def take_news(self) -> set[str]:
        """Those that have been listed since the last call."""
        news, self._news = self._news, set()
        return news

    def listing(self, identities: Iterable[str]) -> list[Json]:
        """The operations that list these too, and forget the oldest if there are too many."""
        new = [identity for identity in identities if identity not in self._created]
        excess = len(self._created) + len(new) - MAX_CURSORS
        oldest = sorted(self._created, key=self._created.__getitem__)[:excess] if excess > 0 else []
        deletions = [self._etcd.delete(_key(identity)) for identity in oldest]
        return deletions + [self._etcd.put(_key(identity), b"") for identity in new]

    def _on_key(self, name: str, value: Value) -> None:
        identity = unquote(name)
        if value.revision:
            self._created[identity] = value.created
            self._news.add(identity)
        else:
            self._created.pop(identity, None)
            self._news.discard(identity)


def _key(identity: str) -> str:
    return f"former/{quote(identity, safe='')}"

"""The stores behind the proxy, filled so that every GET is a hit."""

from contextlib import ExitStack
from typing import Self

from bench.cases import Case
from tests.support.stores import Memcached, Redis

# ringproxy drops the path's first slash, so with this one nginx forms the same key with no regex.
KEY_PREFIX = "ringproxy/"


class Stores:
    """Every node holds every key, since each proxy places the keys in its own way."""

    def __init__(self, case: Case, cpu: int) -> None:
        self.addresses: list[str] = []
        self._case = case
        self._cpu = cpu

    def body(self, key: str) -> bytes:
        return key.encode().ljust(self._case.response_bytes, b"x")

    def __enter__(self) -> Self:
        case = self._case
        kind = {"memcached": Memcached, "redis": Redis}[case.backend]
        values = {
            (KEY_PREFIX + case.target[1:].replace("KEY", key)).encode(): self.body(key)
            for key in case.key_values()
        }
        with ExitStack() as stack:
            for _ in range(case.nodes):
                store = stack.enter_context(kind(cpus=self._cpu))
                store.put(values)
                self.addresses.append(store.address)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()

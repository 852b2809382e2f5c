"""What a worker tells the supervisor unasked."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Final

from proxy.ipc.messages import Invalidation, Receipt, Suspicion, Symptom
from proxy.net import failures
from proxy.net.failures import NodeError

MAX_AWAITED: Final = 50_000


class Outbox:
    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send
        self._tickets = itertools.count()
        self._awaited: dict[int, tuple[Invalidation, Callable[[Receipt], None]]] = {}
        self._suspected: set[Suspicion] = set()

    @property
    def is_waiting(self) -> bool:
        return bool(self._awaited)

    def sweep(self) -> None:
        self._suspected.clear()

    def suspect(self, pool: str, node: str, symptom: Symptom) -> None:
        """Ask for a node to be probed; once a sweep at most."""
        suspicion = Suspicion(pool, node, symptom)
        if suspicion not in self._suspected:
            self._suspected.add(suspicion)
            self._send(suspicion)

    def invalidate(
        self,
        pool: str,
        payload: bytes,
        then: Callable[[Receipt], None],
        store: str | None = None,
        is_optional: bool = False,
        routed_by: tuple[str, str] = ("", ""),
    ) -> None:
        """Have an invalidation seen through, for one store or for all of a pool's nodes."""
        if len(self._awaited) >= MAX_AWAITED:
            return then(Receipt(failure=failures.TOO_MANY_INVALIDATIONS))
        message = Invalidation(next(self._tickets), pool, payload, store, is_optional, routed_by)
        self._awaited[message.ticket] = message, then
        self._send(message)

    async def until_invalidated(self, pool: str, payload: bytes, store: str | None) -> None:
        """As `invalidate`. Raise NodeError if it fails."""
        receipt: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self.invalidate(pool, payload, receipt.set_result, store)
        if failure := (await asyncio.shield(receipt)).failure:
            raise NodeError(failure)

    def send_again(self) -> None:
        """A new supervisor knows nothing of those that have had no receipt."""
        for message, _ in self._awaited.values():
            self._send(message)

    def on_receipt(self, receipt: Receipt) -> None:
        self._awaited.pop(receipt.ticket)[1](receipt)

"""An invalidation, from the worker's message to the answer."""

import asyncio
import json
import time
from collections.abc import Coroutine
from typing import Any

from proxy.control.cluster import Cluster
from proxy.control.errors import Unavailable
from proxy.control.invalidation.accounts import Lag
from proxy.control.invalidation.journal import EVERY_NODE, Entry
from proxy.http import answers
from proxy.http.answers import Answer

# Few enough at once that the event loop stays quick, and so no node is timed out unjustly.
WIDTH = 16
MAX_OPEN = 100_000
MAX_OPEN_BYTES = 128 << 20
UPKEEP_INTERVAL = 0.2

# Each node's status, or None where the purge is left in the journal for it.
Results = dict[str, int | None]


class Fanout:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._arrears = cluster.arrears
        self._journal = cluster.arrears.journal
        self._settings = cluster.settings.purge
        self._turns = asyncio.Semaphore(WIDTH)
        self._repeats: asyncio.Queue[tuple[float, Entry]] = asyncio.Queue()
        self._open = self._open_bytes = 0

    def jobs(self) -> list[Coroutine[Any, Any, None]]:
        """What must run for as long as the proxy does."""
        return [self._upkeep(), *(self._repeat() for _ in range(WIDTH))]

    async def invalidate(self, payload: bytes, node: str | None) -> Answer:
        """Send a purge to every node or, if a node is named, a key for it to delete."""
        if self._open >= MAX_OPEN or self._open_bytes >= MAX_OPEN_BYTES:
            return answers.TOO_MANY_INVALIDATIONS
        self._count(payload, 1)
        try:
            entry = await self._journal.append(node or EVERY_NODE, payload)
        except Unavailable:
            self._count(payload, -1)
            return answers.JOURNAL_FAILED
        return await (self._delete(entry) if node else self._purge(entry))

    async def _delete(self, entry: Entry) -> Answer:
        account, status = self._arrears.accounts.get(entry.node), None
        if account is not None and account.lag is not Lag.BEHIND:
            status = await self._arrears.send(account, entry)
            if status is None:
                self._arrears.missed(account, entry)
        await self._cluster.until_published()
        self._close(entry, void=False)
        return Answer(status or 202)

    async def _purge(self, entry: Entry) -> Answer:
        async with self._turns:
            results = await self._spread(entry)
        if not any(results.values()):
            self._close(entry, void=True)
            await self._journal.flush()  # Replayed after a crash, it would hold every node out.
        elif self._settings.repeat_after:
            self._repeats.put_nowait((time.monotonic() + self._settings.repeat_after, entry))
        else:
            self._close(entry, void=False)
        return self._answer(results)

    async def _spread(self, entry: Entry) -> Results:
        handing_off = self._cluster.layout.before is not None
        results = await self._round(entry)
        # A new owner may have filled itself from a previous owner that had yet to be purged. Which
        # node is which depends on the key, and a BAN has none, so all are sent it once more.
        if any(results.values()) and (handing_off or self._cluster.layout.before is not None):
            again = await self._round(entry)
            if not any(again.values()):
                return again
            return {
                name: status and (results.get(name) or status) for name, status in again.items()
            }
        return results

    async def _round(self, entry: Entry) -> Results:
        """Send to every node. When this returns, those that did not answer get no requests."""
        results: Results = dict.fromkeys(self._arrears.accounts)
        # A node that is already behind will find the entry in its replay.
        accounts = [a for a in self._arrears.accounts.values() if a.lag is not Lag.BEHIND]
        statuses = await asyncio.gather(*(self._arrears.send(a, entry) for a in accounts))
        # When none answers, the fault is more likely the purge's or ours, so none is taken out.
        if any(statuses):
            for account, status in zip(accounts, statuses, strict=True):
                results[account.node.name] = status
                if status is None:
                    self._arrears.missed(account, entry)
            await self._cluster.until_published()
        return results

    async def _repeat(self) -> None:
        """A cache keeps the result of a fetch that had begun before the purge came."""
        while True:
            due, entry = await self._repeats.get()
            await asyncio.sleep(due - time.monotonic())
            await self._spread(entry)
            self._close(entry, void=False)

    async def _upkeep(self) -> None:
        while True:
            await asyncio.sleep(UPKEEP_INTERVAL)
            replays = self._arrears.start_replays()
            await self._journal.flush()
            if not (self._open or replays):
                self._arrears.courier.close_idle()

    def _close(self, entry: Entry, void: bool) -> None:
        self._journal.settle(entry, void)
        self._count(entry.payload, -1)

    def _count(self, payload: bytes, sign: int) -> None:
        self._open += sign
        self._open_bytes += sign * len(payload)

    def _answer(self, results: Results) -> Answer:
        answered = any(results.values())
        nodes = {
            name: {"result": "queued" if answered else "no answer", "status": None}
            if status is None
            else {
                "result": "confirmed" if status in self._settings.ok else "refused",
                "status": status,
            }
            for name, status in results.items()
        }
        outcomes = {node["result"] for node in nodes.values()}
        if not answered:
            status, fields = (
                504,
                answers.proxy_status("connection_read_timeout", "no node answered"),
            )
        elif "refused" in outcomes:
            cause = "a node answered outside purge.ok"
            status, fields = 502, answers.proxy_status("http_protocol_error", cause)
        else:
            status, fields = 202 if "queued" in outcomes else 200, b""
        body = json.dumps({"nodes": nodes}).encode() + b"\n"
        return Answer(status, body, fields + b"\r\nContent-Type: application/json")

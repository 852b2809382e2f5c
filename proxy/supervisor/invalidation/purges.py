"""An invalidation, from the worker's message to the answer."""

import asyncio
import json
import logging
from collections.abc import Coroutine
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from proxy.ipc.messages import Invalidation
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import Answer
from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.errors import Unavailable
from proxy.supervisor.hints.accounts import Account, Lag, Leaver
from proxy.supervisor.hints.journal import EVERY_NODE, Entry
from proxy.supervisor.invalidation.repeats import Repeats
from proxy.supervisor.invalidation.replayer import Replayer
from proxy.supervisor.invalidation.sharing import Outcome, Sharing

log = logging.getLogger(__name__)

# Few enough at once that the event loop stays quick, and so no node is timed out unjustly.
WIDTH = 16
MAX_OPEN = 100_000
MAX_OPEN_BYTES = 128 << 20
UPKEEP_INTERVAL = 0.2

# Each node's status, or None where it has been left a hint.
Results = dict[str, int | None]


@dataclass
class Purge:
    entry: Entry
    shared_for: set[Account] = field(default_factory=set)  # Its replay will be repeated there.
    sent_at: float = 0.0  # when the nodes had had it
    is_cut_off: bool = False  # A node has missed it, and other instances may not know.


class Fanout:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._accounts = cluster.accounts
        self._journal = cluster.accounts.journal
        self._shared = cluster.accounts.shared
        self._sharing = Sharing(cluster)
        self._repeats = Repeats(cluster.settings, cluster.workers, cluster.peers)
        self._replayer = Replayer(cluster, self._repeats)
        self._settings = cluster.settings.purge
        self._turns = asyncio.Semaphore(WIDTH)
        self._to_repeat: asyncio.Queue[Purge] = asyncio.Queue()
        self._to_repeat_last: asyncio.Queue[Purge] = asyncio.Queue()
        self._open = self._open_bytes = 0

    def jobs(self) -> list[Coroutine[Any, Any, None]]:
        """What must run for as long as the proxy does."""
        jobs = [self._upkeep(), self._replayer.run()]
        jobs += [job() for job in (self._repeat, self._repeat_last) for _ in range(WIDTH)]
        if shared := self._shared:
            jobs += [
                self._keep_sharing(),
                shared.keep_writing(),
                shared.keep_releasing(),
                shared.keep_acknowledging(self._replayer.hold_out),
            ]
        return jobs

    async def invalidate(self, message: Invalidation) -> Answer:
        """Send a purge to every node or, if a store is named, a key for it to delete."""
        if self._open >= MAX_OPEN or self._open_bytes >= MAX_OPEN_BYTES:
            return answers.TOO_MANY_INVALIDATIONS
        self._count(message.payload, 1)
        try:
            if message.store is None:
                return await self._purge(await self._journal.append(EVERY_NODE, message.payload))
            answer = await self._delete(message.store, message.payload, message.is_optional)
            # The worker chose the store by its ring, and must learn if that has been replaced.
            return answer if answer.error or await self._cluster.confirm_ring() else answers.BEHIND
        except Unavailable:
            return answers.JOURNAL_FAILED
        finally:
            self._count(message.payload, -1)

    async def _delete(self, store: str, key: bytes, is_optional: bool) -> Answer:
        member = self._cluster.layout.membership.by_store.get(store)
        if member is None:  # It has been dropped, and cannot return with its keys after a write.
            return Answer(202)
        account = self._accounts.by_name[member.name]
        if await self._cluster.send(account, key):
            return Answer(204)
        self._note_silence(account)
        outcome = await self._sharing.share(account, key, is_optional)
        if outcome is Outcome.CUT_OFF:
            # Replayed late, the delete could undo a write that another instance has acknowledged.
            return answers.NOT_SHARED
        if outcome is Outcome.NO_ETCD:
            if await self._sharing.is_back(account):
                return answers.NOT_SHARED
            entry = await self._journal.append(account.addressee, key)
            self._accounts.missed(account, entry)
            self._journal.settle(entry)
        return Answer(202)

    def _note_silence(self, account: Account) -> None:
        if not (account.is_silent or self._accounts.has_hints(account)):
            log.warning("node %s has missed an invalidation, and is out", account.node.name)
        account.is_silent = True

    async def _purge(self, entry: Entry) -> Answer:
        purge = Purge(entry)
        if self._accounts.absences:
            await self._accounts.absences.before_purge()
        results = await self._spread(purge)
        if not any(results.values()):
            self._journal.settle(entry, void=True)
            await self._journal.flush()  # Replayed after a crash, it would hold every node out.
        elif self._settings.repeat_after:
            self._count(entry.payload, 1)
            purge.sent_at = perf_counter()
            self._to_repeat.put_nowait(purge)
        else:
            self._journal.settle(entry)
        return answers.NOT_SHARED if purge.is_cut_off else self._answer(results)

    async def _spread(self, purge: Purge) -> Results:
        handing_off = self._cluster.may_be_handing_off
        results = await self._round(purge)
        # A new owner may have filled itself from a previous owner that had yet to be purged. Which
        # node is which depends on the key, and a BAN has none, so all are sent it once more.
        if any(results.values()) and (handing_off or self._cluster.may_be_handing_off):
            again = await self._round(purge)
            if not any(again.values()):
                return again
            return {
                name: status and (results.get(name) or status) for name, status in again.items()
            }
        return results

    async def _round(self, purge: Purge) -> Results:
        """Send to every node. When this returns, those that did not answer get no requests."""
        payload = purge.entry.payload
        async with self._turns:
            accounts = list(self._accounts.by_name.values())
            # A node that is known not to answer would only keep the client waiting.
            behind = {account for account in accounts if account.lag is Lag.BEHIND}
            asked = [a for a in accounts if not (a.is_silent or a in behind)]
            statuses = await asyncio.gather(
                *(self._cluster.send(account, payload) for account in asked),
                *(self._send_to_leaver(leaver, payload) for leaver in self._accounts.leavers),
            )
        answered = dict(zip(asked, statuses, strict=False))
        # When none answers, the fault is more likely the purge's or ours, so none is taken out.
        if any(answered.values()):
            for account in asked:
                if not answered[account]:
                    self._note_silence(account)
            missing = [a for a in accounts if not answered.get(a) and a not in purge.shared_for]
            if missing:
                late = [self._leave_hint(a, purge, a in behind) for a in missing]
                answered.update(zip(missing, await asyncio.gather(*late), strict=True))
            await self._cluster.until_published()
        return {account.node.name: answered.get(account) for account in accounts}

    async def _leave_hint(self, account: Account, purge: Purge, was_behind: bool) -> int | None:
        """Return the node's status if it has had the purge after all."""
        payload = purge.entry.payload
        outcome = await self._sharing.share(account, payload)
        if outcome is Outcome.NO_ETCD and (status := await self._sharing.insist(account, payload)):
            return status
        if outcome is Outcome.SHARED:
            purge.shared_for.add(account)
        elif not was_behind:  # If it was, it will find the entry in its replay.
            self._accounts.missed(account, purge.entry)
        purge.is_cut_off |= outcome is Outcome.CUT_OFF
        return None

    async def _send_to_leaver(self, leaver: Leaver, payload: bytes) -> None:
        if not await self._cluster.sender.deliver(leaver.endpoint, payload):
            self._accounts.leavers = [
                other for other in self._accounts.leavers if other is not leaver
            ]

    async def _repeat(self) -> None:
        while True:
            purge = await self._to_repeat.get()
            is_last = await self._repeats.until_first(purge.sent_at)
            await self._spread(purge)
            if is_last:
                self._close(purge)
            else:
                self._to_repeat_last.put_nowait(purge)

    async def _repeat_last(self) -> None:
        def is_crowded() -> bool:  # An early repeat does less harm than refusing new purges.
            return self._open > MAX_OPEN // 2 or self._open_bytes > MAX_OPEN_BYTES // 2

        while True:
            purge = await self._to_repeat_last.get()
            await self._repeats.until_last(purge.sent_at, is_crowded)
            await self._spread(purge)
            self._close(purge)

    def _close(self, purge: Purge) -> None:
        self._journal.settle(purge.entry)
        self._count(purge.entry.payload, -1)

    async def _upkeep(self) -> None:
        while True:
            await asyncio.sleep(UPKEEP_INTERVAL)
            self._repeats.review()
            await self._journal.flush()
            if not (self._open or self._replayer.is_busy):
                self._cluster.sender.close_idle()

    async def _keep_sharing(self) -> None:
        while True:
            await asyncio.sleep(UPKEEP_INTERVAL)
            await self._accounts.remember()
            await self._accounts.share_changes()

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

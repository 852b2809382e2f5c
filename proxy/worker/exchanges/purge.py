"""The exchange for a purge. The supervisor journals it and sends it to every node of each pool."""

import json
from functools import partial
from typing import Final

from proxy.ipc.config import HttpPoolConfig
from proxy.ipc.messages import Receipt
from proxy.protocols.http1 import answers
from proxy.protocols.http1.addresses import read_ip
from proxy.protocols.http1.answers import Answer
from proxy.protocols.http1.body import as_chunk
from proxy.protocols.http1.fields import HEAD_END, without
from proxy.protocols.http1.purges import selectors, spellings
from proxy.protocols.http1.request import Request
from proxy.worker.exchanges.exchange import Client, Exchange
from proxy.worker.exchanges.failures import answer_to
from proxy.worker.exchanges.whole_body import WholeBodyExchange
from proxy.worker.pools.http_pool import HttpPool

MAX_BODY: Final = 1 << 20

_EXPECT: Final = frozenset([b"expect"])
_JSON: Final = b"\r\nContent-Type: application/json"
_FIELDS: Final = {
    502: answers.proxy_status("http_protocol_error", "a node answered outside purge.ok"),
    504: answers.proxy_status("connection_read_timeout", "no node answered"),
}
_STATUSES: Final = {"confirmed": 200, "queued": 202, "refused": 502, "no answer": 504}

# What has become of a purge at each node, as the answer's body gives it.
Results = dict[str, dict[str, str | int | None]]


class Purge(WholeBodyExchange):
    __slots__ = ("_config", "_configs", "_formers", "_routed_by", "_awaited", "_worst")

    def __init__(self, client: Client, request: Request, pool: HttpPool) -> None:
        WholeBodyExchange.__init__(self, client, request, pool, MAX_BODY)
        self._config = pool.config
        self._configs = {each.name: each.config for each in client.pools_to_purge(request)}
        # The answer does not depend on pools that no longer serve the host.
        self._formers = {each.name: each.config for each in client.former_pools(request)}
        self._routed_by = client.routed_by()
        self._awaited = 0
        # For each pool, the worst that any spelling has fared: a status, and why.
        self._worst: dict[str, tuple[int, Results | Answer]] = {}

    def start(self) -> None:
        peer = self.client.peer
        ip = peer.client_ip(self.request)
        packed = read_ip(ip)[1]
        self._formers = {
            name: config
            for name, config in self._formers.items()
            if not config.purgers or config.purgers.includes(packed)
        }
        if setting := self._forbidding(packed):
            cause = f"{ip.decode()} may not purge: it is not in the setting {setting}"
            self.fail(answers.failure(403, "http_request_denied", cause))
        elif answer := peer.own_answer(self.request, self._config.forwarding):
            self.fail(answer)
        else:
            self.read_body()

    def _forbidding(self, ip: bytes) -> str | None:
        """Caches see only our address, so their own lists of purgers protect nothing.

        Each pool that has a list must have the client on it, and one pool must have a list.
        """
        guarded = [config for config in self._configs.values() if config.purgers] or [self._config]
        return next((c.purge_setting for c in guarded if not c.purgers.includes(ip)), None)

    def on_whole_body(self, body: bytes) -> None:
        request, outbox = self.request, self.client.context.outbox
        at_root = request.target == b"/" or request.target in self._config.purge_paths
        names = selectors(request, at_root, bool(body))
        body = as_chunk(body, b"") if request.length < 0 else body
        targets = spellings(request.target)
        self._awaited = len(targets) * len(self._configs)
        for pool, config in (self._formers | self._configs).items():
            rest = self._fields(config, names) + HEAD_END + body
            for target in targets:
                line = b"%b %b HTTP/1.1" % (request.method, target)
                then = partial(self._on_receipt, pool)
                outbox.invalidate(pool, line + rest, then, routed_by=self._routed_by)

    def _fields(self, config: HttpPoolConfig, selecting: list[bytes]) -> bytes:
        request = self.request
        head = without(self.client.peer.upstream_head(request, config.forwarding), _EXPECT)
        fields = head[head.index(b"\r\n") :] + b"\r\nRing-Purge: " + request.method
        if selecting:
            fields += b"\r\nRing-Selectors: " + b" ".join(selecting)
        if not (request.host or config.forwarding.host):
            fields += b"\r\nRing-Any-Host: 1"
        return fields

    def _on_receipt(self, pool: str, receipt: Receipt) -> None:
        if pool not in self._configs:
            return
        outcome = _judge(receipt, self._configs[pool].purge_ok)
        if pool not in self._worst or outcome[0] > self._worst[pool][0]:
            self._worst[pool] = outcome
        self._awaited -= 1
        if not self._awaited:
            self.conclude(self._answer())

    def _answer(self) -> Answer:
        status = max(status for status, _ in self._worst.values())
        nodes: Results = {}
        for pool in self._configs:
            own, results = self._worst[pool]
            if not isinstance(results, Answer):
                prefix = f"{pool}/" if len(self._configs) > 1 else ""
                nodes |= {prefix + name: result for name, result in results.items()}
            elif own == status:
                return results
        body = json.dumps({"nodes": nodes}).encode() + b"\n"
        return Answer(status, body, _FIELDS.get(status, b"") + _JSON)


def _judge(receipt: Receipt, ok: frozenset[int]) -> tuple[int, Results | Answer]:
    if receipt.failure is not None:
        answer = answer_to(receipt.failure)
        return answer.status, answer
    missed = "queued" if any(receipt.statuses.values()) else "no answer"
    results: Results = {}
    worst = 200 if receipt.statuses else 504
    for name, status in receipt.statuses.items():
        word = missed if status is None else "confirmed" if status in ok else "refused"
        results[name], worst = {"result": word, "status": status}, max(worst, _STATUSES[word])
    return worst, results


class UnlistedPurge(Exchange):
    """A method that only purges have, when the pool's purge.methods leaves it out.

    Relayed, it would get past purge.allow.
    """

    __slots__ = ()

    def start(self) -> None:
        self.fail(answers.UNKNOWN_METHOD)

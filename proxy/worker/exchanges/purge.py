"""The exchange for a purge. The supervisor journals it and sends it to every node."""

from proxy.protocols.http1 import answers
from proxy.protocols.http1.addresses import read_ip
from proxy.protocols.http1.answers import Answer
from proxy.protocols.http1.body import as_chunk
from proxy.protocols.http1.fields import HEAD_END, without
from proxy.protocols.http1.purges import selectors, spellings
from proxy.protocols.http1.request import Request
from proxy.worker.exchanges.exchange import Exchange, WholeBodyExchange
from proxy.worker.listeners.downstream import Downstream

_EXPECT = frozenset([b"expect"])


class Purge(WholeBodyExchange):
    __slots__ = ("_awaited", "_answers")

    def __init__(self, downstream: Downstream, request: Request) -> None:
        super().__init__(downstream, request, max_body=1 << 20)

    def start(self) -> None:
        peer = self.downstream.peer
        client = peer.client_ip(self.request)
        # Caches see only our address, so their own lists of purgers protect nothing.
        if not self.downstream.worker.config.purgers.includes(read_ip(client)[1]):
            cause = f"{client.decode()} may not purge: it is not in the setting purge.allow"
            self.fail(answers.failure(403, "http_request_denied", cause))
        elif answer := peer.own_answer(self.request):
            self.fail(answer)
        else:
            self.read_body()

    def on_whole_body(self, body: bytes) -> None:
        request, worker = self.request, self.downstream.worker
        head = without(self.downstream.peer.upstream_head(request), _EXPECT)
        fields = head[head.index(b"\r\n") :] + b"\r\nRing-Purge: " + request.method
        at_root = request.target in (b"/", *worker.config.purge_paths)
        if names := selectors(request, at_root, bool(body)):
            fields += b"\r\nRing-Selectors: " + b" ".join(names)
        if not (request.host or worker.config.forwarding.host):
            fields += b"\r\nRing-Any-Host: 1"
        rest = fields + HEAD_END + (as_chunk(body, b"") if request.length < 0 else body)
        targets = spellings(request.target)
        self._awaited = len(targets)
        self._answers: list[Answer] = []
        for target in targets:
            line = b"%b %b HTTP/1.1" % (request.method, target)
            worker.invalidate(line + rest, None, self._on_answer)

    def _on_answer(self, answer: Answer) -> None:
        self._answers.append(answer)
        if len(self._answers) == self._awaited:
            self.conclude(max(self._answers, key=lambda answer: answer.status))


class UnlistedPurge(Exchange):
    """PURGE, when purge.methods leaves it out. Relayed, it would get past purge.allow."""

    __slots__ = ()

    def start(self) -> None:
        self.fail(answers.UNKNOWN_METHOD)

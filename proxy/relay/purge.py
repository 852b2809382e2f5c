"""The exchange for PURGE and BAN. The supervisor journals it and sends it to every node."""

from proxy.http import answers
from proxy.http.addresses import read_ip
from proxy.http.body import as_chunk
from proxy.http.fields import HEAD_END, without
from proxy.http.request import Request
from proxy.relay.downstream import Downstream
from proxy.relay.exchange import WholeBodyExchange

_EXPECT = frozenset([b"expect"])


class Purge(WholeBodyExchange):
    __slots__ = ()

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
        head = without(self.downstream.peer.upstream_head(self.request), _EXPECT)
        if self.request.length < 0:
            body = as_chunk(body, b"")
        self.downstream.worker.invalidate(head + HEAD_END + body, None, self.conclude)

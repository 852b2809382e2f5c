"""An exchange that needs the request's whole body before it can act."""

from proxy.net import failures
from proxy.protocols.http1 import answers
from proxy.protocols.http1.fields import HEAD_END
from proxy.protocols.http1.request import Request
from proxy.worker.exchanges.exchange import BODY, Client, Exchange
from proxy.worker.exchanges.failures import answer_to
from proxy.worker.pools.pool import Pool


class WholeBodyExchange(Exchange):
    __slots__ = ("_body", "_max_body", "_reading")

    def __init__(self, client: Client, request: Request, pool: Pool, max_body: int) -> None:
        Exchange.__init__(self, client, request, pool)
        self._body = bytearray()
        self._max_body = max_body
        self._reading = False

    def on_whole_body(self, body: bytes) -> None:
        raise NotImplementedError

    def read_body(self) -> None:
        """Have `on_whole_body` called, now or later."""
        rules = self.request.rules
        if max(self.request.length, self.request_bytes) > self._max_body:
            self._refuse_size()
        elif self.client.state is not BODY:
            self.on_whole_body(bytes(self._body))
        else:
            self._reading = True
            if rules.expects_continue and not rules.is_http10:
                self.client.write(b"HTTP/1.1 100 Continue" + HEAD_END)

    def on_request_body(self, content: bytes, trailers: bytes | None) -> None:
        self.request_bytes += len(content)
        self._body += content
        if self._reading:
            if self.request_bytes > self._max_body:
                self._refuse_size()
            elif self.request_bytes > 65536 and not self.client.context.budget.reserve(
                len(content)
            ):
                self.fail(answer_to(failures.NO_MEMORY))
            elif trailers is not None:
                self.on_whole_body(bytes(self._body))

    def check_deadlines(self, now: float) -> None:
        self.client.context.budget.hold(self.request_bytes)
        Exchange.check_deadlines(self, now)

    def _refuse_size(self) -> None:
        cause = f"the body exceeds the limit of {self._max_body:,} bytes"
        self.fail(answers.failure(413, "http_request_error", cause))

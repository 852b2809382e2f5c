"""The supervisor's own requests to an HTTP node.

An HTTP library would not do: the liveness probe is malformed on purpose, and a purge must reach a
cache with exactly the bytes that it came with.
"""

import asyncio
from collections.abc import Callable

from proxy.net import failures
from proxy.net.connection import Connection, Turn
from proxy.net.failures import Cause, Failure, NodeError
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import HttpError
from proxy.protocols.http1.body import UNTIL_EOF, open_body
from proxy.protocols.http1.fields import HEAD_END, MAX_HEAD
from proxy.protocols.http1.response import SCANNER, check_partial_response, read_response

# Takes a response's status, or why there is none.
Callback = Callable[[int | Failure], None]


class HttpStream(Connection):
    """A connection that takes one request at a time."""

    def __init__(self, turn: Turn) -> None:
        Connection.__init__(self, turn)
        self.is_open = True
        self._then: Callback | None = None  # while a request has had no answer
        self._has_asked = False
        self._buffer = b""
        self._any_word_will_do = False

    async def ping(self) -> bytes:
        """Return the first that the server says, which is nothing if it closes.

        Servers refuse two Host fields as they parse, so no cache will wait for its origin.
        """
        return await self.say(b"OPTIONS * HTTP/1.1\r\nHost: ringproxy\r\nHost: probe" + HEAD_END)

    async def say(self, words: bytes) -> bytes:
        """As `ping`, with other words."""
        self._any_word_will_do = True
        try:
            await self.status_of(words)
        except NodeError:
            return b""
        return self._buffer

    async def status_of(self, request: bytes) -> int:
        """As `send`. Raise NodeError if there is no status."""
        outcome: asyncio.Future[int | Failure] = asyncio.get_running_loop().create_future()
        self.send(request, lambda result: None if outcome.done() else outcome.set_result(result))
        if isinstance(result := await outcome, Failure):
            raise NodeError(result)
        return result

    def send(self, request: bytes, then: Callback) -> None:
        """Send a whole request. `then` is called once, now or later."""
        if not self.is_open or self.transport.is_closing():
            return then(failures.TERMINATED)
        self._then, self._has_asked = then, True
        self.write(request)
        if len(self._buffer):
            self.flush()
            self.data_received(b"")

    def give_up(self) -> None:
        self.close()
        self._end(failures.READ_TIMEOUT)

    def _end(self, result: int | Failure) -> None:
        then, self._then = self._then, None
        if then is not None:
            then(result)

    def close(self) -> None:
        self.is_open = False
        if self.transport.get_write_buffer_size():
            self.transport.abort()  # Closing would wait for a node that does not read.
        else:
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        if not self._has_asked and len(self._buffer) < MAX_HEAD:
            self._buffer += data  # The node has not waited for the first request.
            return
        if self._then is None:
            return self.close()
        try:
            self._buffer += data
            status = 0 if self._any_word_will_do else self._read(self._buffer)
        except HttpError as error:
            self._end(Failure(Cause.PROTOCOL, str(error)))
        else:
            if status is not None:
                self._end(status)

    def eof_received(self) -> bool:
        self.connection_lost(None)
        return False

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        self._end(failures.TERMINATED)

    def _read(self, data: bytes) -> int | None:
        """The final status, once its head is whole."""
        while True:
            head = SCANNER.scan(data) if HEAD_END in data else None
            if head is None:
                check_partial_response(data)
                self._buffer = data
                return None
            rules, length = read_response(head, to_head=False)
            data = data[head.size :]
            if rules.status >= 200:
                break

        # The status is the answer. The connection is kept only if the whole body came with it.
        self._buffer, body = b"", open_body(length, answers.bad_response)
        _, rest = body.feed(data)
        if length == UNTIL_EOF or rest or not (body.done and rules.keep_alive):
            self.close()
        return rules.status

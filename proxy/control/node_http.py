"""The supervisor's own requests to an HTTP node.

An HTTP library would not do: the liveness probe is malformed on purpose, and a purge must reach a
cache with exactly the bytes that it came with.
"""

import asyncio
from typing import cast

from proxy.http import answers
from proxy.http.answers import HttpError
from proxy.http.body import UNTIL_EOF, open_body
from proxy.http.fields import HEAD_END, MAX_HEAD
from proxy.http.response import check_partial_response, read_response


class Stream(asyncio.StreamReaderProtocol):
    """A connection that is read with `await`."""

    def __init__(self) -> None:
        self.reader = asyncio.StreamReader(limit=MAX_HEAD)
        super().__init__(self.reader)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, transport)

    async def read(self) -> bytes:
        """Some bytes, or none once the connection has ended in any way."""
        try:
            return await self.reader.read(MAX_HEAD)
        except OSError:
            return b""

    def close(self) -> None:
        self.transport.close()

    @property
    def is_open(self) -> bool:
        return not (self.transport.is_closing() or self.reader.at_eof())


class HttpStream(Stream):
    async def ping(self) -> bool:
        """Return True when the server says anything, or False when it closes.

        Servers refuse two Host fields as they parse, so no cache will wait for its origin.
        """
        await self._send(b"OPTIONS * HTTP/1.1\r\nHost: ringproxy\r\nHost: probe" + HEAD_END)
        return bool(await self.read())

    async def status_of(self, request: bytes) -> int:
        """Send a whole request, and return the response's status. Raise HttpError if none comes."""
        await self._send(request)
        data = b""
        while True:
            head, end, rest = data.partition(HEAD_END)
            if end:
                rules, length = read_response(head, to_head=False)
                data = rest
                if rules.status >= 200:
                    break
            else:
                check_partial_response(data)
                if not (more := await self.read()):
                    raise HttpError(answers.TERMINATED)
                data += more

        # The status is the answer. The connection is kept only if the whole body came with it.
        body = open_body(length, answers.bad_response)
        _, rest = body.feed(data)
        if length == UNTIL_EOF or rest or not (body.done and rules.keep_alive):
            self.close()
        return rules.status

    async def _send(self, data: bytes) -> None:
        if not self.is_open:
            raise HttpError(answers.TERMINATED)
        self.transport.write(data)

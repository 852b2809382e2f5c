"""A small blocking client on the standard library's parser, which shares no code with ours."""

import http.client
import itertools
import threading
from dataclasses import dataclass


@dataclass
class Response:
    status: int
    fields: http.client.HTTPMessage
    body: bytes

    @property
    def node(self):
        return self.fields["X-Node"]

    @property
    def text(self):
        return self.body.decode()


class Client:
    def __init__(self, port, timeout=20):
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)

    def request(self, method, target, fields=None, body=None):
        self.connection.request(method, target, body, {"Host": "example.test"} | (fields or {}))
        response = self.connection.getresponse()
        return Response(response.status, response.headers, response.read())

    def get(self, target, fields=None):
        return self.request("GET", target, fields)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.connection.close()


class Load:
    """Threads that GET distinct keys for the length of a block, and keep whatever is not a 200."""

    MAX_REQUESTS = 2_000_000

    def __init__(self, port, threads=4, target=lambda n: f"/load/{n % 5000}"):
        self.count = 0
        self.failures = []
        self._port = port
        self._target = target
        self._numbers = itertools.count()
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._run) for _ in range(threads)]

    def _run(self):
        with Client(self._port) as client:
            while not self._stop.is_set() and (n := next(self._numbers)) < self.MAX_REQUESTS:
                try:
                    response = client.get(self._target(n))
                except (OSError, http.client.HTTPException) as error:
                    self.failures.append(error)
                    return
                self.count = max(self.count, n + 1)
                if response.status != 200:
                    self.failures.append(response)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        for thread in self._threads:
            thread.join()

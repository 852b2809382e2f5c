"""A worker on fake transports, so that a test decides where each read ends and what comes next."""

import asyncio
import gc
import re
import sys
import time

import pytest

from config.loading import validate_settings
from proxy.ipc.messages import Availability, NodeView
from proxy.ipc.snapshots import RingView, Snapshot
from proxy.net import failures
from proxy.net.dialing import Endpoint
from proxy.net.failures import NodeError
from proxy.supervisor.worker_config import worker_config
from proxy.worker.context import Context
from proxy.worker.listeners.downstream import Downstream
from proxy.worker.outbox import Outbox
from proxy.worker.worker import Worker
from ring import DefaultPlacement, Ring

NOW = 1000.0


async def settle():
    """Let callbacks and tasks run until none is left."""
    loop = asyncio.get_running_loop()
    for _ in range(100_000):
        await asyncio.sleep(0)
        if not loop._ready:
            return
    raise AssertionError("the event loop never comes to rest")


class Wire(asyncio.Transport):
    """One connection. The test plays the other end, with `send`, `take`, `shut` and `drop`."""

    def __init__(self, protocol, node=None):
        super().__init__()
        self.protocol = protocol
        self.node = node
        self.output = b""
        self.reading = True
        self.ended = False  # the other end would see EOF or a reset
        self.closed = False
        self.aborted = False
        self.half_closed = False
        self._blocked = False
        self._lost = False
        self._input = []
        self.on_write = lambda: None
        protocol.connection_made(self)

    async def send(self, data, step=None):
        step = step or max(len(data), 1)
        for start in range(0, len(data), step):
            self._input.append(data[start : start + step])
            self._deliver()
            await settle()

    async def shut(self):
        self._input.append(None)
        self._deliver()
        await settle()

    async def drop(self):
        self._end(ConnectionResetError())
        await settle()

    async def block(self, blocked=True):
        """Stop or resume taking what the proxy writes."""
        if blocked != self._blocked and not self.closed:
            self._blocked = blocked
            self.protocol.pause_writing() if blocked else self.protocol.resume_writing()
        await settle()

    def take(self):
        """What the proxy has written since the last call, with any Date made constant."""
        output, self.output = self.output, b""
        return re.sub(rb"Date: \w{3}, [^\r]* GMT", b"Date: now", output)

    def _deliver(self):
        while self._input and self.reading and not self.closed:
            if (data := self._input.pop(0)) is not None:
                self.protocol.data_received(data)
            elif not self.protocol.eof_received():
                self.close()

    def _end(self, error):
        def lose():
            self.protocol.connection_lost(error)
            self._lost = True

        if not self.closed:
            self.closed = self.ended = True
            asyncio.get_running_loop().call_soon(lose)

    def write(self, data):
        assert not self._lost, "uvloop raises on a write to a closed transport"
        assert self.closed or not self.ended, "uvloop raises on a write after write_eof"
        if not self.closed:
            self.output += data
            self.on_write()

    def writelines(self, pieces):
        self.write(b"".join(pieces))

    def write_eof(self):
        assert not self._lost
        self.ended = self.half_closed = True

    def can_write_eof(self):
        return True

    def close(self):
        self._end(None)

    def abort(self):
        self.aborted = self.aborted or not self.closed
        self._end(None)

    def is_closing(self):
        return self.closed

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True
        asyncio.get_running_loop().call_soon(self._deliver)

    def get_write_buffer_size(self):
        return int(self._blocked)

    def get_extra_info(self, name, default=None):
        return ("127.0.0.1", 50000) if name == "peername" else default

    def set_protocol(self, protocol):
        self.protocol = protocol


class Rig:
    """Use with `async with`, which fails if any callback or task has raised.

    Inside the block the worker's clock stands still, and only `after` brings deadlines nearer.
    """

    def __init__(self, nodes="a", **settings):
        config = worker_config(validate_settings(settings), file_limit=100_000, via=b"us")
        self.told = []
        self.context = Context(Outbox(self.told.append), None)
        self.worker = Worker(self.context)
        self.configure(config)
        self.pool = next(iter(self.worker.pools.values()))
        self.upstreams = []
        self.refusing = set()
        self.ring = Ring(list(nodes), DefaultPlacement(vnodes=16))
        self.publish()

    def configure(self, config):
        self.worker.configure(config)
        for pool in self.worker.pools.values():
            pool.dialer = self

    def publish(self, **availabilities):
        views = {
            name: NodeView(Endpoint(name, 80), availabilities.get(name, Availability.USABLE))
            for name in self.ring.names
        }
        view = RingView("ring", dict(self.ring.weights), self.ring.placement)
        for name, pool in self.worker.pools.items():
            pool.apply(Snapshot(name, view, views), {"ring": self.ring})

    async def connect(self, endpoint, factory, timeout):
        if endpoint.ip in self.refusing:
            raise NodeError(failures.REFUSED)
        self.upstreams.append(Wire(factory(), endpoint.ip))
        return self.upstreams[-1].protocol

    def client(self, ip="127.0.0.1", listener=0):
        listener = list(self.worker.listeners.values())[listener]
        return Wire(Downstream(self.context, listener, ip, b"http"))

    async def ask(self, request, step=None):
        client = self.client()
        await client.send(request, step)
        return client

    async def after(self, seconds):
        """Sweep as if so long had passed."""
        self.worker.sweep(NOW + seconds)
        await settle()

    async def __aenter__(self):
        self._clock = pytest.MonkeyPatch()
        for name, module in list(sys.modules.items()):
            if name.startswith("proxy.") and vars(module).get("perf_counter") is time.perf_counter:
                self._clock.setattr(module, "perf_counter", lambda: NOW)
        self.errors = []
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda loop, context: self.errors.append(context))
        return self

    async def __aexit__(self, *exception):
        try:
            await settle()
        finally:
            self._clock.undo()
        gc.collect(0)
        for context in self.errors:
            raise context.get("exception") or AssertionError(context)


def http(text):
    """Bytes from lines that are separated by `|`."""
    return text.replace("|", "\r\n").encode("latin-1")

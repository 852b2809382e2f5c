"""Pools behind a listener for their own protocol, and a blunt client for one."""

import socket

from tests.support.pools import Pool, SharedPool
from tests.support.processes import free_port
from tests.support.proxy import Proxy


def resp(*commands):
    """Each command is a line of words, or a list of them."""
    lists = (each.split() if isinstance(each, str | bytes) else each for each in commands)
    encoded = ([w if isinstance(w, bytes) else str(w).encode() for w in words] for words in lists)
    return b"".join(
        b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)
        for words in encoded
    )


class Talk:
    """A connection to a store or to a listener, on which bytes are sent and read as they are."""

    def __init__(self, port, backend):
        self.sock = socket.create_connection(("127.0.0.1", port), 30)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        is_redis = backend == "redis"
        self._mark = resp("ECHO the-end") if is_redis else b"mn\r\n"
        self._last = b"$7\r\nthe-end\r\n" if is_redis else b"MN\r\n"

    def say(self, request):
        """Every reply to some commands."""
        self.sock.sendall(request + self._mark)
        return self.read_until(self._last).removesuffix(self._last)

    def ask(self, *commands):
        return self.say(resp(*commands))

    def read_until(self, end):
        reply = bytearray()
        while not reply.endswith(end):
            reply += (more := self.sock.recv(1 << 20))
            assert more, reply[-200:]
        return bytes(reply)

    def last_words(self, request):
        """What comes before the other end closes."""
        if request:
            self.sock.sendall(request)
        return b"".join(iter(lambda: self.sock.recv(1 << 20), b""))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.sock.close()


class NativeProxy(Proxy):
    """Beside `listen`, it has a listener in its backend's protocol. `listener` has its settings."""

    def __init__(self, nodes, listener=None, **settings):
        self.native_port = free_port()
        self.native_address = f"127.0.0.1:{self.native_port}"
        own = {"listen": self.native_address, "protocol": settings["backend"]}
        super().__init__(nodes, listeners=[own | (listener or {})], **settings)

    def talk(self):
        return Talk(self.native_port, self.settings["backend"])


class NativePool(Pool):
    kind_of_proxy = NativeProxy


class SharedNativePool(SharedPool):
    kind_of_proxy = NativeProxy

    def nodes(self, names):
        return Pool.nodes(self, names)

"""A way to a server that can be cut, for everybody or for one proxy."""

import contextlib
import os
import socket
import struct
import sys
import threading
import time

from tests.support.processes import free_port


class Cable:
    """Unlike a killed server, one whose cable is cut keeps its contents.

    It can also pass for another release of the server: `rewrite` changes replies, and `greeting`
    is the start of a request and what to say before the server does.
    """

    def __init__(self, port, rewrite=bytes, greeting=None, at=None):
        self.ip, self.port = at or ("127.0.0.1", free_port())
        self.address = f"{self.ip}:{self.port}"
        self.url = f"http://{self.address}"
        self.target = port
        self.sent = bytearray()  # the start of what went to the server
        self.lag = 0  # seconds by which each reply is held back
        self.watch = bytes  # sees what goes to the server first, and can cut it off with OSError
        self._rewrite = rewrite
        self._greeting = greeting
        self._links = set()
        self._stalled = set()
        self._barred = []

    def start(self):
        self._listener = socket.create_server((self.ip, self.port))
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()
        return self

    def close(self):
        _shut(self._listener)
        self._accepting.join()
        for link in list(self._links):
            _shut(*link)

    def bar(self, proxy):
        """Cut off one proxy's processes, or with None let them in again."""
        self._barred = [process.pid for process in proxy.family()] if proxy else []
        for link in list(self._links):
            if self._is_barred(link[0]):
                _shut(*link)

    def stall(self):
        """The connections that are open stay so, and carry nothing more."""
        self._stalled |= self._links

    def _is_barred(self, near):
        with contextlib.suppress(OSError):
            name = f"socket:[{_peer_inode(near)}]" if self._barred else None
            for folder in (f"/proc/{pid}/fd" for pid in self._barred):
                for fd in os.listdir(folder):
                    with contextlib.suppress(OSError):
                        if os.readlink(f"{folder}/{fd}") == name:
                            return True
        return False

    def _accept(self):
        with contextlib.suppress(OSError), self._listener:
            while True:
                near = self._listener.accept()[0]
                far = socket.socket()
                self._links.add(link := (near, far))
                if self._is_barred(near) or far.connect_ex(("127.0.0.1", self.target)):
                    self._drop(link)
                    continue
                threading.Thread(target=self._carry, args=[link], daemon=True).start()

    def _carry(self, link):
        near, far = link
        back = threading.Thread(target=self._copy, args=[link, far, near], daemon=True)
        back.start()
        self._copy(link, near, far)
        back.join()
        self._drop(link)

    def _copy(self, link, source, sink):
        try:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if source is link[0]:
                    self.watch(data)
                    if len(self.sent) < 1 << 20:
                        self.sent += data
                if self._greeting and data.startswith(self._greeting[0]):
                    source.sendall(self._greeting[1])
                    time.sleep(0.02)  # so that it is read alone
                if self.lag and source is link[1]:
                    time.sleep(self.lag)
                if link not in self._stalled:
                    sink.sendall(data if source is link[0] else self._rewrite(data))
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            _shut(*link)

    def _drop(self, link):
        self._links.discard(link)
        for sock in link:
            sock.close()


def _peer_inode(sock):
    """That of the socket at the other end, by sock_diag(7). Listing every socket takes too long."""
    (peer_ip, peer_port), (ip, port) = sock.getpeername(), sock.getsockname()
    request = struct.pack("=BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1)
    request += struct.pack("!HH16s16s", peer_port, port, *map(socket.inet_aton, (peer_ip, ip)))
    request += struct.pack("=Iii", 0, -1, -1)
    netlink_sock_diag, by_family, is_request = 4, 20, 1
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, netlink_sock_diag) as kernel:
        kernel.send(struct.pack("=IHHII", 16 + len(request), by_family, is_request, 0, 0) + request)
        return int.from_bytes(kernel.recv(4096)[84:88], sys.byteorder)


def _shut(*sockets):
    for sock in sockets:
        with contextlib.suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)

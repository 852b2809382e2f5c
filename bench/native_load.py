"""Load in memcached's protocol or Redis's. Every reply is compared with the right one."""

import random
import select
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle

from bench.command import CannotRun
from tests.support.native import resp

KEYS = 20_000
_MOST_BYTES = 32 << 20


@dataclass(frozen=True)
class Load:
    """Each connection sends `depth` commands, of `keys` keys each, and waits for their replies."""

    name: str
    about: str
    writes: bool = False
    depth: int = 1
    keys: int = 1
    value_bytes: int = 100
    connections: int = 64
    like_twemproxy: bool = False  # ringproxy has its placement, hash tags and no prefix


@lru_cache(maxsize=1)
def items(value_bytes: int, seed: int) -> dict[bytes, bytes]:
    """Keys have 10 to 40 bytes, and values from half to one and a half times the size."""
    chance, found = random.Random(seed), {}
    for _ in range(min(KEYS, _MOST_BYTES // value_bytes)):
        key = b"user:%d:%b" % (chance.getrandbits(30), b"x" * chance.randrange(25))
        found[key] = key.ljust(chance.randint(value_bytes // 2, value_bytes * 3 // 2), b"v")
    return found


def _memcached(writes: bool, pairs: list[tuple[bytes, bytes]]) -> tuple[bytes, bytes]:
    if writes:
        return b"set %b 0 0 %d\r\n%b\r\n" % (
            pairs[0][0],
            len(pairs[0][1]),
            pairs[0][1],
        ), b"STORED\r\n"
    hits = b"".join(b"VALUE %b 0 %d\r\n%b\r\n" % (key, len(value), value) for key, value in pairs)
    return b"get %b\r\n" % b" ".join(key for key, _ in pairs), hits + b"END\r\n"


def _redis(writes: bool, pairs: list[tuple[bytes, bytes]]) -> tuple[bytes, bytes]:
    if writes:
        words = [word for pair in pairs for word in pair]
        return resp([b"SET" if len(pairs) == 1 else b"MSET", *words]), b"+OK\r\n"
    hits = b"".join(b"$%d\r\n%b\r\n" % (len(value), value) for _, value in pairs)
    if len(pairs) == 1:
        return resp([b"GET", pairs[0][0]]), hits
    return resp([b"MGET", *(key for key, _ in pairs)]), b"*%d\r\n%b" % (len(pairs), hits)


def script(backend: str, load: Load, seed: int) -> list[tuple[bytes, bytes]]:
    """What a connection may send at once, each with its replies."""
    chance, pairs = random.Random(seed), list(items(load.value_bytes, seed).items())
    spell, rounds = _redis if backend == "redis" else _memcached, []
    for _ in range(len(pairs) // (load.depth * load.keys)):
        commands = [spell(load.writes, chance.sample(pairs, load.keys)) for _ in range(load.depth)]
        rounds.append((b"".join(c for c, _ in commands), b"".join(r for _, r in commands)))
    return rounds


def drive(port: int, load: Load, rounds: list[tuple[bytes, bytes]], seconds: float) -> int:
    """Return how many commands were answered."""
    coming, sockets, awaited, done = cycle(rounds), {}, {}, 0
    with ExitStack() as stack, select.epoll() as poller:
        for _ in range(load.connections):
            sock = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poller.register(sock, select.EPOLLIN)
            sockets[sock.fileno()] = sock
        until = time.monotonic() + seconds
        for fd, sock in sockets.items():
            request, awaited[fd] = next(coming)
            sock.sendall(request)
        while awaited:
            events, goes_on = poller.poll(10), time.monotonic() < until
            if not events:
                raise CannotRun("the proxy has stopped answering")
            for fd, _ in events:
                rest = awaited[fd]
                said = sockets[fd].recv(len(rest))
                if not (said and rest.startswith(said)):
                    raise CannotRun(f"a reply is wrong: {said[:200]!r}")
                if len(said) < len(rest):
                    awaited[fd] = rest[len(said) :]
                    continue
                done += load.depth
                if goes_on:
                    request, awaited[fd] = next(coming)
                    sockets[fd].sendall(request)
                else:
                    del awaited[fd]
    return done

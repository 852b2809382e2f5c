"""Real stores, and a blunt client for each that shares no code with ours."""

import socket
from base64 import b64encode
from urllib.parse import unquote_to_bytes

from tests.support.processes import Server, free_port, require, wait_until

STAMP, COUNT = b"ringproxy:\0ringproxy-stamp", b"ringproxy:\0ringproxy-count"


def converse(port, request, last_line):
    """Send a request and read up to its last line, which the request must bring about."""
    with socket.create_connection(("127.0.0.1", port), 30) as sock:
        sock.sendall(request)
        reply = bytearray()
        while not reply.endswith(last_line):
            reply += (more := sock.recv(1 << 20))
            assert more, reply[-200:]
    return bytes(reply[: -len(last_line)])


def _users(keys):
    """Those that are not the proxy's own."""
    return {key for key in keys if b"\0ringproxy-" not in key}


class Memcached(Server):
    backend = "memcached"

    def __init__(self, arguments=(), **options):
        super().__init__(**options)
        self.arguments = arguments

    def command(self):
        memcached = require("memcached", "memcached")
        return [memcached, "-u", "root", "-l", self.address, "-m", 512, "-t", 1, *self.arguments]

    def say(self, request):
        return converse(self.port, request + b"mn\r\n", b"MN\r\n")

    def put(self, values, seconds=0):
        template = b"set %b 0 %d %d noreply\r\n%b\r\n"
        self.say(b"".join(template % (k, seconds, len(v), v) for k, v in values.items()))

    def get(self, key):
        reply = self.say(b"get %b\r\n" % key)
        return reply.partition(b"\r\n")[2][:-7] if reply.startswith(b"VALUE") else None

    def delete(self, key):
        self.say(b"md %b b\r\n" % b64encode(key))

    def seconds_left(self, key):
        return int(self.say(b"mg %b t\r\n" % key)[4:])

    def keys(self):
        *lines, _ = wait_until(self._dump)
        return _users({unquote_to_bytes(line.split()[0][4:]) for line in lines})

    def _dump(self):
        """The lines, with END. None while memcached is crawling, or is growing its hash table."""
        with socket.create_connection(("127.0.0.1", self.port), 30) as sock:
            sock.sendall(b"lru_crawler metadump hash\r\n")
            lines = []
            with sock.makefile("rb") as reply:
                while (line := reply.readline()).startswith(b"key="):
                    lines.append(line)
        if line.startswith((b"BUSY", b"ERROR locked")):
            return None
        assert line == b"END\r\n", line
        return [*lines, line]


class Redis(Server):
    backend = "redis"

    def __init__(self, arguments=(), **options):
        super().__init__(**options)
        self.arguments = arguments

    def command(self):
        redis = require("redis-server", "redis-server")
        return [redis, "--bind", "127.0.0.1", "--port", self.port, "--save", "", *self.arguments]

    def shut_down(self):
        """Cleanly, with a snapshot."""
        with socket.create_connection(("127.0.0.1", self.port), 30) as sock:
            sock.sendall(b"SHUTDOWN SAVE\r\n")
            self.process.wait(30)

    def say(self, *commands):
        request = b"".join(
            b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)
            for words in [*commands, (b"ECHO", b"the end")]
        )
        return converse(self.port, request, b"$7\r\nthe end\r\n")

    def put(self, values, seconds=0):
        lifetime = (b"EX", b"%d" % seconds) if seconds else ()
        self.say(*((b"SET", key, value, *lifetime) for key, value in values.items()))

    def get(self, key):
        reply = self.say((b"GET", key))
        return None if reply == b"$-1\r\n" else reply.partition(b"\r\n")[2][:-2]

    def delete(self, key):
        self.say((b"DEL", key))

    def seconds_left(self, key):
        return int(self.say((b"TTL", key))[1:])

    def keys(self):
        return _users(self.say((b"KEYS", b"*")).split(b"\r\n")[2::2])


class Twemproxy(Server):
    def __init__(self, weights, key_hash, cpus=None, **settings):
        super().__init__(cpus=cpus)
        pool = {"listen": self.address, "hash": key_hash, "distribution": "ketama"} | settings
        lines = ["pool:", *(f"  {name}: {value}" for name, value in pool.items()), "  servers:"]
        lines += [f"   - {address}:{weight}" for address, weight in weights.items()]
        (self.directory / "pool.yml").write_text("\n".join(lines) + "\n")

    def command(self):
        stats = ["-a", "127.0.0.1", "-s", free_port()]
        return [require("nutcracker", "nutcracker"), "-c", "pool.yml", *stats]

    def write(self, keys):
        with socket.create_connection(("127.0.0.1", self.port), 30) as sock:
            sock.sendall("".join(f"set {key} 0 0 {len(key)}\r\n{key}\r\n" for key in keys).encode())
            with sock.makefile("rb") as replies:
                assert replies.read(8 * len(keys)) == b"STORED\r\n" * len(keys)

"""An HTTP server in threads: an origin that counts its fetches, or a node with a scripted fault."""

import contextlib
import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.processes import free_port


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._dispatch
        raise AttributeError(name)

    def _dispatch(self):
        origin = self.server.origin
        if self.path == "*":  # the proxy's liveness probe
            origin.before_probe()
            return self.reply(b"", 400)
        with origin.lock:
            origin.fetches[self.path] += 1
        origin.respond(self)

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"] or 0))

    def reply(self, body, status=200, fields=None):
        lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}"]
        lines += [f"{name}: {value}" for name, value in (fields or {}).items()]
        head = ("\r\n".join(lines) + "\r\n\r\n").encode()
        self.wfile.write(head if self.command == "HEAD" else head + body)

    def setup(self):
        self.timeout = self.server.origin.idle_timeout
        super().setup()
        self.server.origin.connections.append(self.connection)

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class Origin:
    """`respond` takes a Handler. The default answers with the path, cacheable for an hour."""

    def __init__(self, respond=None, port=None, idle_timeout=None, tls=None, ip="127.0.0.1"):
        self.respond = respond or self.echo_path
        self.before_probe = lambda: None
        self.port = port or free_port()
        self.ip = ip
        self.address = f"{ip}:{self.port}"
        self.idle_timeout = idle_timeout
        self.fetches = Counter()
        self.connections = []
        self.lock = threading.Lock()
        self._tls = tls
        self._server = None

    @staticmethod
    def echo_path(request):
        request.body()
        request.reply(request.path.encode(), fields={"Cache-Control": "max-age=3600"})

    def start(self):
        self._server = server = _Server((self.ip, self.port), Handler)
        server.origin = self
        if self._tls:
            server.socket = self._tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def close(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.close()

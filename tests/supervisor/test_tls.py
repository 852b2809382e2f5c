import asyncio
import contextlib
import gc
import hashlib
import socket
import ssl
import subprocess
import time
import weakref

import pytest
import requests
import uvloop

from proxy.net.dialing import Dialer, Endpoint
from tests.support.certificates import issue
from tests.support.origin import Origin
from tests.support.processes import ringproxy_command, wait_until
from tests.support.proxy import Proxy


def server_context(tls):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls["cert"], tls["key"])
    return context


def narrow_socket(port):
    """A connection with small buffers. Loopback's own would take a whole response."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    sock.settimeout(20)
    sock.connect(("127.0.0.1", port))
    return sock


def trusts(url, ca_file):
    try:
        return requests.get(url, verify=ca_file, timeout=20).ok
    except requests.exceptions.SSLError:
        return False


def test_both_listeners_speak_tls_and_reload_their_certificates(run, tmp_path):
    def echo(request):
        request.reply(request.headers["X-Forwarded-Proto"].encode() + request.body())

    tls, old_ca = issue(tmp_path, "127.0.0.1")
    proxy = run(Proxy({"a": run(Origin(echo)).address}, tls=tls, admin={"tls": tls}))
    urls = [f"https://{proxy.address}/", f"https://{proxy.admin_address}/nodes"]
    body = hashlib.shake_128(b"tls").digest(8_000_000)
    for fields in ({}, {"Connection": "close"}):
        echoed = requests.post(urls[0], body, headers=fields, verify=old_ca, timeout=20)
        assert echoed.content == b"https" + body
    with pytest.raises(requests.ConnectionError):
        requests.get(proxy.url, timeout=20)

    (tmp_path / "cert.pem").write_text("half written")
    proxy.hang_up()
    wait_until(lambda: "reload: nothing has changed: tls: cannot use" in proxy.log)
    assert all(trusts(url, old_ca) for url in urls)

    _, new_ca = issue(tmp_path, "127.0.0.1")
    proxy.hang_up()
    wait_until(lambda: all(trusts(url, new_ca) for url in urls))


def test_an_https_node_is_verified(run, tmp_path):
    def until_eof(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + request.body())
        request.close_connection = True

    tls, ca_file = issue(tmp_path, "localhost")
    origin = run(Origin(until_eof, tls=server_context(tls)))
    nodes = {"named": f"https://localhost:{origin.port}", "misnamed": f"https://{origin.address}"}
    trusting, doubting = run(Proxy(nodes, upstream={"ca_file": ca_file}), Proxy(nodes))

    response = trusting.request("POST", "/", body=bytes(3_000_000))
    assert (response.node, response.body) == ("named", bytes(3_000_000))
    assert "mismatch" in trusting.nodes()["misnamed"]["reason"]
    assert doubting.get("/").status == 503
    assert "certificate is not trusted" in doubting.nodes()["named"]["reason"]


def test_a_key_that_does_not_fit_is_named(tmp_path):
    (tmp_path / "other").mkdir()
    tls, other = issue(tmp_path, "a")[0], issue(tmp_path / "other", "a")[0]
    (file := tmp_path / "c.yml").write_text(f"tls: {{cert: {tls['cert']}, key: {other['key']}}}")
    result = subprocess.run(ringproxy_command("check", file), capture_output=True, text=True)
    assert result.returncode == 2
    assert "the key does not belong to the certificate" in result.stderr


@pytest.mark.parametrize("secure", ["node", "client"])
def test_a_slow_client_gets_the_end_of_a_response_whose_connection_closes(run, tmp_path, secure):
    def respond(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + bytes(int(request.path[1:])))
        request.close_connection = True

    tls, ca_file = issue(tmp_path, "127.0.0.1")
    if secure == "node":
        origin = run(Origin(respond, tls=server_context(tls)))
        proxy = run(Proxy([f"https://{origin.address}"], upstream={"ca_file": ca_file}))
    else:
        proxy = run(Proxy([run(Origin(respond)).address], tls=tls))

    with contextlib.ExitStack() as stack:
        clients = {}
        for size in range(150_000, 600_000, 50_000):
            sock = narrow_socket(proxy.port)
            if secure == "client":
                context = ssl.create_default_context(cafile=ca_file)
                sock = context.wrap_socket(sock, server_hostname="127.0.0.1")
            clients[size] = stack.enter_context(sock)
            sock.sendall(b"GET /%d HTTP/1.0\r\n\r\n" % size)
        time.sleep(0.5 if secure == "node" else 2.5)
        for size, sock in clients.items():
            with sock.makefile("rb") as response:
                assert response.read().count(0) == size


def test_a_post_avoids_a_pooled_connection_that_closes_in_the_same_turn(run, tmp_path):
    def respond(request):
        connections.append(request.connection)
        request.reply(request.body())

    connections, (tls, ca_file) = [], issue(tmp_path, "127.0.0.1")
    origin = run(Origin(respond, tls=server_context(tls)))
    proxy = run(Proxy([f"https://{origin.address}"], upstream={"ca_file": ca_file}))
    (worker,) = proxy.workers()
    with proxy.client() as client:
        for _ in range(3):
            client.get("/")
            worker.suspend()
            wait_until(lambda: worker.status() == "stopped")
            socket.socket.shutdown(connections[-1], socket.SHUT_RDWR)
            client.connection.request("POST", "/", b"body")
            worker.resume()
            assert client.connection.getresponse().read() == b"body"


def test_a_client_that_is_behind_and_ends_without_close_notify_frees_the_node(run, tmp_path):
    def stream(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        # More than the kernel takes for this client, but not enough for backpressure.
        request.wfile.write(bytes(400_000))
        time.sleep(0.5)
        socket.socket.shutdown(client, socket.SHUT_WR)
        for _ in range(3000):
            request.wfile.write(b"more")
            time.sleep(0.01)

    tls, ca_file = issue(tmp_path, "127.0.0.1")
    origin = run(Origin(stream))
    proxy = run(Proxy([origin.address], tls=tls, downstream={"body_timeout": 2}))
    context = ssl.create_default_context(cafile=ca_file)
    with context.wrap_socket(narrow_socket(proxy.port), server_hostname="127.0.0.1") as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: h\r\n\r\n")
        wait_until(lambda: origin.fetches)
        wait_until(lambda: proxy.metric("inflight_requests") == 0)
    assert "WARNING" not in proxy.log


def test_a_stalled_handshake_does_not_hold_up_shutdown(run, tmp_path):
    proxy = run(Proxy(tls=issue(tmp_path, "127.0.0.1")[0], shutdown={"timeout": 20}))
    (worker,) = proxy.workers()
    before = worker.num_fds()
    with socket.create_connection(("127.0.0.1", proxy.port)):
        wait_until(lambda: worker.num_fds() > before)
        assert proxy.stop() == 0
    assert "still open" not in proxy.log


def test_a_handshake_that_is_cancelled_as_it_begins_is_soon_forgotten(tmp_path):
    _, ca_file = issue(tmp_path, "127.0.0.1")
    silent = socket.create_server(("127.0.0.1", 0))
    endpoint = Endpoint("127.0.0.1", silent.getsockname()[1], "127.0.0.1")

    class Watched(asyncio.Protocol):
        """Unlike its base, it can have a weak reference."""

    async def cancel_after(turns):
        protocol = Watched()
        task = asyncio.create_task(Dialer(ca_file).connect(endpoint, lambda: protocol, 0.2))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return weakref.ref(protocol)

    async def survivors():
        protocols = [await cancel_after(turns) for turns in range(1, 9)]
        await asyncio.sleep(0.5)
        gc.collect()
        return [each for each in protocols if each() is not None]

    with silent:
        assert uvloop.run(survivors()) == []

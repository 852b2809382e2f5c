"""Real clients and real servers, directly and through the proxy."""

import hashlib
import json
import re
import socket
import subprocess
import threading

import pytest
import requests
from websockets.sync.client import connect
from websockets.sync.server import serve

from tests.support.client import Client
from tests.support.origin import Origin
from tests.support.processes import free_port, require, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Nginx, Varnish

FILE = hashlib.shake_128(b"file").hexdigest(150_000).encode()
SITE = """
    gzip on; gzip_types text/plain; gzip_proxied any;
    server {
        listen LISTEN;
        root .;
        location /dav/ { dav_methods PUT DELETE; create_full_put_path on; client_max_body_size 1m; }
        location /cookies { add_header Set-Cookie a=1; add_header Set-Cookie b=2; return 200 ok; }
        location /echo { return 200 "$request_method $request_uri $http_host $http_x_odd"; }
        location /redirect { return 302 /elsewhere; }
        location /trailer { add_trailer Sum 1; return 200 body; }
        location /empty { return 204; }
    }
"""
REQUESTS = [
    ("GET", "/file.txt", {}, None),
    ("HEAD", "/file.txt", {}, None),
    ("GET", "/file.txt", {"Accept-Encoding": "gzip"}, None),
    ("GET", "/file.txt", {"Range": "bytes=10-99"}, None),
    ("GET", "/file.txt", {"Range": "bytes=900000-"}, None),
    ("GET", "/file.txt", {"If-None-Match": "*"}, None),
    ("POST", "/file.txt", {}, b"not allowed"),
    ("GET", "/absent", {}, None),
    ("GET", "/cookies", {}, None),
    ("GET", "/redirect", {}, None),
    ("GET", "/trailer", {}, None),
    ("GET", "/empty", {}, None),
    ("GET", "/echo/%2f/./x//y?", {"X-Odd": "\xe9\t;,"}, None),
    ("PROPFIND", "/echo?a=%zz&b", {"X-Odd": "x" * 7000}, None),
    ("PUT", "/dav/sized", {}, FILE),
    ("PUT", "/dav/chunked", {"Expect": "100-continue"}, [FILE[:7], FILE[7:]]),
    ("GET", "/dav/chunked", {}, None),
    ("DELETE", "/dav/sized", {}, None),
    ("DELETE", "/dav/chunked", {}, None),
    ("GET", "/file.txt", {"If-Match": '"other"'}, None),
]


@pytest.fixture(scope="module")
def site():
    with Nginx(SITE) as nginx:
        (nginx.directory / "file.txt").write_bytes(FILE)
        yield nginx


@pytest.fixture(scope="module")
def proxy(site):
    with Proxy({"site": site.address}, node_header=None) as proxy:
        yield proxy
        assert "Traceback" not in proxy.log


def transcript(port, requests, varying):
    """Each response, less Connection, and less the values that vary from one time to the next."""
    with Client(port) as client:
        responses = [client.request(*request) for request in requests]
    return [
        (
            response.status,
            [(n, n not in varying and v) for n, v in response.fields.items() if n != "Connection"],
            response.body,
        )
        for response in responses
    ]


def test_nginx_answers_alike_directly_and_through_the_proxy(site, proxy):
    varying = ("Date", "Last-Modified", "ETag")
    direct = transcript(site.port, REQUESTS, varying)
    assert transcript(proxy.port, REQUESTS, varying) == direct
    assert {status for status, _, _ in direct} >= {200, 201, 204, 206, 302, 304, 404, 412, 416}


def test_varnish_answers_alike_directly_and_through_the_proxy(run, site):
    cache = run(Varnish(site.address))
    proxy = run(Proxy({"cache": cache.address}, node_header=None))
    # Varnish cannot read trailers.
    reads = [r for r in REQUESTS if r[0] in ("GET", "HEAD") and r[1] != "/trailer"]
    varying = ("Date", "Age", "X-Varnish")
    transcript(cache.port, reads, varying)
    assert transcript(proxy.port, reads, varying) == transcript(cache.port, reads, varying)


@pytest.mark.parametrize("options", [[], ["--http2"], ["--http1.0"]], ids=str)
def test_curl(site, proxy, options):
    def curl(*arguments):
        return subprocess.check_output([require("curl", "curl"), "-fsS", *options, *arguments])

    name = f"{proxy.url}/dav/curl{len(str(options))}"
    curl("-T", site.directory / "file.txt", name)
    assert curl(name, "--compressed", f"{proxy.url}/file.txt") == FILE * 2
    assert curl("-d", "a=1", f"{proxy.url}/echo?q=é").startswith("POST /echo?q=é".encode())


def test_ab_keeps_its_connections_alive(proxy):
    command = [require("ab", "apache2-utils"), "-k", "-n", "300", "-c", "4", f"{proxy.url}/echo"]
    report = subprocess.check_output(command, text=True)
    assert re.search(r"Failed requests: +0\n", report)
    assert re.search(r"Keep-Alive requests: +300\n", report)


def test_requests_streams_both_ways_and_sees_an_early_refusal(proxy):
    with requests.Session() as session:
        assert (
            session.put(f"{proxy.url}/dav/requests", data=iter([FILE, b"end"])).status_code == 201
        )
        assert session.get(f"{proxy.url}/dav/requests").content == FILE + b"end"
        assert session.put(f"{proxy.url}/dav/large", data=FILE * 100).status_code == 413


def test_an_early_refusal_arrives_even_if_the_node_then_resets(run):
    def refuse(request):
        request.rfile.read(500_000)
        request.reply(b"too large", 413)
        request.close_connection = True

    proxy = run(Proxy({"a": run(Origin(refuse)).address}))
    assert {proxy.request("POST", "/", body=FILE * 60).status for _ in range(15)} == {413}


def test_a_websocket(run):
    def echo(connection):
        for message in connection:
            connection.send(message)

    with serve(echo, "127.0.0.1", port := free_port(), max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        proxy = run(Proxy({"a": f"127.0.0.1:{port}"}))
        with connect(f"ws://{proxy.address}/", max_size=None, compression=None, proxy=None) as ws:
            for message in ("hello", FILE * 20):
                ws.send(message)
                assert ws.recv() == message
    assert proxy.metric("requests_total", code="101") == 1


def test_a_half_closed_client_is_answered_and_one_that_has_left_is_let_go(run):
    release = threading.Event()

    def slow(request):
        release.wait(30)
        request.reply(b"late")

    proxy = run(Proxy({"a": run(Origin(slow)).address}))
    waiting, leaving = (socket.create_connection(("127.0.0.1", proxy.port), 20) for _ in range(2))
    for sock in (waiting, leaving):
        sock.sendall(b"GET / HTTP/1.1\r\nHost: h\r\n\r\n")
    wait_until(lambda: proxy.metric("inflight_requests") == 2)
    waiting.shutdown(socket.SHUT_WR)
    leaving.close()
    wait_until(lambda: proxy.metric("inflight_requests") == 1)
    release.set()
    with waiting, waiting.makefile("rb") as answer:
        assert re.fullmatch(rb"HTTP/1\.1 200 .*late", answer.read(), re.DOTALL)


def test_a_proxy_that_is_its_own_node_detects_the_loop(run):
    proxy = run(Proxy())
    proxy.add("myself", proxy.address)
    assert "proxy_loop_detected" in proxy.get("/").fields["Proxy-Status"]


def test_the_access_log_is_json_with_no_secret_and_no_raw_bytes(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}, access_log="access.log"))
    log = proxy.directory / "access.log"
    with socket.create_connection(("127.0.0.1", proxy.port), 20) as sock:
        sock.sendall(
            b'GET /"\\\xc3\xa9\xff?token=hunter2 HTTP/1.1\r\nHost: h\r\nCookie: hunter2\r\n\r\n'
            b"\x1b[2J"
        )
        wait_until(lambda: log.read_text().count("\n") == 2)
    served, refused = map(json.loads, log.read_text().splitlines())
    assert (served["path"], served["node"], served["status"]) == ('/"\\é\\xff', "a", 200)
    assert (refused["status"], refused["error"]) == (400, "http_request_error")
    assert log.read_bytes().isascii()
    assert "hunter2" not in log.read_text() + proxy.log

    log.rename(proxy.directory / "rotated.log")
    proxy.hang_up()
    wait_until(log.exists)
    proxy.get("/after")
    wait_until(lambda: "/after" in log.read_text())

"""Large responses, most of whose bytes the kernel moves for us."""

import concurrent.futures
import contextlib
import http.client
import random
import socket
import ssl
import sys
import time

import pytest

from proxy.net.splice import STEP, Splicer
from tests.support.certificates import issue
from tests.support.origin import Origin
from tests.support.processes import wait_until
from tests.support.proxy import Proxy

BLOB = random.Random(1).randbytes(12 << 20)


@pytest.fixture
def connect():
    """Makes pairs of sockets: ours, which does not block, and the other end."""
    if sys.platform != "linux":
        pytest.skip("only Linux can splice")
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

        def pair():
            theirs = stack.enter_context(socket.create_connection(listener.getsockname(), 20))
            ours = stack.enter_context(listener.accept()[0])
            ours.setblocking(False)
            return ours, theirs

        yield pair


def deliver(pair, data):
    ours, theirs = pair
    theirs.sendall(data)

    def has_arrived():
        with contextlib.suppress(BlockingIOError):
            return len(ours.recv(len(data), socket.MSG_PEEK)) == len(data)

    wait_until(has_arrived)


def test_a_splice_takes_no_more_than_it_is_asked_for_and_never_waits(connect):
    source, (sink, client), splicer = connect(), connect(), Splicer()
    deliver(source, b"body" + b"next")
    assert splicer.move(source[0].fileno(), sink.fileno(), 4) == (4, b"")
    assert (client.recv(100), source[0].recv(100)) == (b"body", b"next")
    assert splicer.move(source[0].fileno(), sink.fileno(), STEP) == (0, b"")


def test_bytes_that_a_client_cannot_take_come_back_and_never_reach_another(connect):
    source, (broken, _), (sink, client), splicer = connect(), connect(), connect(), Splicer()
    broken.shutdown(socket.SHUT_WR)
    deliver(source, b"secret")
    assert splicer.move(source[0].fileno(), broken.fileno(), STEP) == (0, b"secret")
    deliver(source, b"public")
    assert splicer.move(source[0].fileno(), sink.fileno(), STEP) == (6, b"")
    assert client.recv(100) == b"public"


def serve_blob(request):
    """/START is the blob from there on; /START/cut promises as much, and closes a little short."""
    _, start, *cut = request.path.split("/")
    body = memoryview(BLOB)[int(start) :]
    request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body))
    request.wfile.write(body[:-1000] if cut else body)
    request.close_connection = bool(cut)


@pytest.mark.parametrize("tls", [None, "client", "node"])
def test_each_client_gets_its_own_bytes_while_others_stall_and_leave(run, tmp_path, tls):
    files, ca_file = issue(tmp_path, "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files["cert"], files["key"])
    origin = run(Origin(serve_blob, tls=context if tls == "node" else None))
    node = f"https://{origin.address}" if tls == "node" else origin.address
    listener = {"tls": files} if tls == "client" else {}
    proxy = run(Proxy([node], upstream={"ca_file": ca_file}, **listener))

    def fetch(number):
        if tls == "client":
            trust = ssl.create_default_context(cafile=ca_file)
            connection = http.client.HTTPSConnection(proxy.address, timeout=60, context=trust)
        else:
            connection = http.client.HTTPConnection(proxy.address, timeout=60)
        with contextlib.closing(connection):
            for start in (number * 1001, number * 100_003):
                connection.request("GET", f"/{start}")
                response = connection.getresponse()
                first = response.read(1 << 20)
                time.sleep(number % 3 * 0.05)
                is_intact = first + response.read() == BLOB[start:]
                assert is_intact
            connection.request("GET", f"/{number}")
            connection.getresponse().read(number << 19)

    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        list(threads.map(fetch, range(6)))
    wait_until(lambda: proxy.metric("inflight_requests") == 0)
    assert proxy.metric("upstream_errors_total") == 0


def test_every_byte_is_counted_and_a_body_that_is_cut_short_is_seen_to_be(run):
    proxy = run(Proxy({"a": run(Origin(serve_blob)).address}))
    assert [len(proxy.get(f"/{start}").body) for start in (0, 1)] == [len(BLOB), len(BLOB) - 1]
    assert proxy.metric("response_bytes_total") == 2 * len(BLOB) - 1
    with pytest.raises(http.client.IncompleteRead) as cut:
        proxy.get("/0/cut")
    assert cut.value.expected == 1000

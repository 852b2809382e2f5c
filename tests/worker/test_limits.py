"""Memory and descriptors, on the real proxy."""

import contextlib
import os
import resource
import socket
import time

import pytest

from tests.support.origin import Origin
from tests.support.processes import wait_until
from tests.support.proxy import Proxy

MIB = 1 << 20
GET = b"GET / HTTP/1.1\r\nHost: h\r\n\r\n"


def peak_rss(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


def read_slowly(stream, size):
    """Slower than loopback, and with long stalls, so that only backpressure can bound memory."""
    done = 0
    while done < size:
        if done % (256 * MIB) == 0:
            time.sleep(0.3)
        piece = stream.read(MIB)
        assert len(piece) == MIB
        done += MIB
    return done


@pytest.mark.parametrize("chunked", [True, False], ids=["chunked", "sized"])
def test_a_gibibyte_passes_each_way_to_a_slow_reader_in_little_memory(run, chunked):
    def swap(request):
        size = read_slowly(request.rfile, int(request.headers["Content-Length"]))
        framing = b"Transfer-Encoding: chunked" if chunked else b"Content-Length: %d" % size
        piece = b"100000\r\n" + bytes(MIB) + b"\r\n" if chunked else bytes(MIB)
        request.wfile.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n" % framing)
        for _ in range(size // MIB):
            request.wfile.write(piece)
        request.wfile.write(b"0\r\n\r\n" if chunked else b"")

    proxy = run(Proxy({"a": run(Origin(swap)).address}))
    (worker,) = proxy.workers()
    before = peak_rss(worker)
    with proxy.client() as client:
        body = (bytes(MIB) for _ in range(1024))
        client.connection.request("PUT", "/", body, {"Content-Length": 1024 * MIB})
        response = client.connection.getresponse()
        read_slowly(response, 1024 * MIB)
        assert response.read() == b""
    print("growth in MiB:", (peak_rss(worker) - before) / MIB)
    assert peak_rss(worker) - before < 20 * MIB


def test_four_thousand_idle_connections_cost_little(run, addresses):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 6000:
        pytest.skip("needs a hard limit of 6,000 open files")
    proxy = run(Proxy({"a": addresses[0]}))
    (worker,) = proxy.workers()
    before = worker.memory_info().rss
    with contextlib.ExitStack() as stack:
        for n in range(4000):
            # A source address of their own keeps these from using up other tests' ports.
            source = (f"127.0.{1 + n % 4}.1", 0)
            sock = stack.enter_context(
                socket.create_connection(("127.0.0.1", proxy.port), 20, source)
            )
            sock.sendall(GET)
            assert sock.recv(1000).startswith(b"HTTP/1.1 200")
        each = (worker.memory_info().rss - before) / 4000
    print("bytes a connection:", each)
    assert each < 10 * 1024


def test_running_out_of_descriptors_neither_spins_nor_crashes(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}))
    (worker,) = proxy.workers()
    worker.rlimit(resource.RLIMIT_NOFILE, (60, 60))
    with contextlib.ExitStack() as stack:
        first, *_ = [
            stack.enter_context(socket.create_connection(("127.0.0.1", proxy.port), 20))
            for _ in range(200)
        ]
        wait_until(lambda: worker.num_fds() >= 59)
        first.sendall(GET)
        assert first.recv(1000).startswith(b"HTTP/1.1 503")
        for n in range(1, 4):
            proxy.add(f"n{n}", addresses[n])
        before = sum(worker.cpu_times()[:2])
        time.sleep(0.5)
        assert sum(worker.cpu_times()[:2]) - before < 0.2
    # The connections that were queued are accepted in bursts, each of which uses up the rest again.
    wait_until(lambda: proxy.get("/").status == 200)
    wait_until(lambda: worker.num_fds() < 40)
    assert proxy.workers() == [worker]
    assert "is down" not in proxy.log


def test_the_soft_file_limit_is_raised(run):
    class Limited(Proxy):
        def command(self):
            return ["sh", "-c", 'ulimit -Sn 256 && exec "$@"', "sh", *super().command()]

    (worker,) = run(Limited()).workers()
    soft, hard = worker.rlimit(resource.RLIMIT_NOFILE)
    assert soft == hard > 256


def test_an_access_log_that_nobody_reads_blocks_nothing(run, addresses, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)):
        proxy = run(Proxy({"a": addresses[0]}, access_log=str(pipe)))
        with proxy.client() as client:

            def overflow():
                assert all(client.get("/" + "x" * 7000).status == 200 for _ in range(1000))
                return proxy.metric("access_log_dropped_total")

            wait_until(overflow, timeout=60)
        assert proxy.stop() == 0


def test_an_http10_client_that_stalls_is_reset_rather_than_shown_an_end(run):
    def respond(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + bytes(100_000))
        request.close_connection = True

    proxy = run(Proxy([run(Origin(respond)).address], downstream={"body_timeout": 0.3}))
    with socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        sock.settimeout(20)
        sock.connect(("127.0.0.1", proxy.port))
        sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
        time.sleep(1.5)
        # It is whole if the kernel had room for it all.
        with contextlib.suppress(ConnectionResetError), sock.makefile("rb") as response:
            assert response.read().count(0) == 100_000

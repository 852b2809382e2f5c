"""Probes must do no harm, and must say what they have found."""

import socket
import ssl
import subprocess
import threading
import time

import pytest

from proxy.net.connection import Connection, Turn
from proxy.net.tls import verifying_context
from tests.support.client import Load
from tests.support.origin import Origin
from tests.support.processes import free_port, require, wait_until
from tests.support.proxy import Proxy, ringproxy
from tests.support.servers import Nginx, Varnish
from tests.support.stores import Memcached, Redis


def warnings(proxy):
    return [node["warning"] for node in proxy.nodes().values()]


def test_cached_pages_are_served_all_through_an_origins_outage(run):
    def respond(request):
        if condition == "hangs":
            time.sleep(1.5)
        lifetime = 0 if request.path == "/health" else 3600
        status = 200 if condition == "works" else 500
        request.reply(b"", status, {"Cache-Control": f"max-age={lifetime}"})

    condition = "works"
    origin = run(Origin(respond))
    caches = run(Varnish(origin.address), Varnish(origin.address))
    health = {"interval": 0.1, "timeout": 1, "path": "/health"}
    nodes = {"a": caches[0].address, "b": caches[1].address, "dead": f"127.0.0.1:{free_port()}"}
    proxy = run(Proxy(nodes, health=health, upstream={"host": "example.test"}))
    assert {proxy.get(f"/{n}").node for n in range(20)} == {"a", "b"}
    with Load(proxy.port, threads=1, target=lambda n: f"/{n % 20}") as load:
        for condition, warning in [  # noqa: B007 - `respond` reads it
            ("fails", "the node answers 500 to /health"),
            ("hangs", "the node did not answer /health within 1 s"),
            ("works", None),
        ]:
            wait_until(lambda warning=warning: warnings(proxy) == [warning, warning, None])
            assert proxy.admin("GET", "/readyz").ok
    assert (load.failures, origin.fetches["/1"]) == ([], 1)
    assert "no node passes health.path" in proxy.log
    assert proxy.nodes()["dead"]["reason"] == "the node refused the connection"


def test_a_node_that_fails_alone_is_out_for_as_long_as_another_can_serve(run, addresses):
    status = 200
    sick = run(Origin(lambda request: request.reply(b"", status if "h" in request.path else 200)))
    health = {"interval": 0.1, "path": "/h"}
    proxy = run(Proxy({"sick": sick.address, "well": addresses[0]}, health=health))
    status = 503
    proxy.wait_serving("sick", False)
    proxy.call("PATCH", "/nodes/well", {"enabled": False})
    assert (proxy.get("/").node, proxy.metric("node_up", node="sick")) == ("sick", 0)
    assert "failing" in ringproxy("nodes", "--admin", proxy.admin_address)[1]
    proxy.call("PATCH", "/nodes/well", {"enabled": True})
    proxy.wait_serving("sick", False)


def test_a_node_that_fails_its_probe_takes_over_when_the_only_one_that_passes_freezes(run):
    status = 200
    sick = run(Origin(lambda request: request.reply(b"", status if "h" in request.path else 200)))
    well = run(Nginx("server { listen LISTEN; return 200; }", "master_process off;"))
    health = {"interval": 0.1, "timeout": 0.5, "path": "/h"}
    proxy = run(Proxy({"sick": sick.address, "well": well.address}, health=health))
    status = 503
    proxy.wait_serving("sick", False)
    well.freeze()
    assert proxy.get("/").node == "sick"


def test_health_host_and_ok_suit_a_node_whose_default_site_refuses(run):
    default = "server { listen LISTEN default_server; return 401; }"
    nginx = run(Nginx(default + "server { listen LISTEN; server_name site.test; return 200; }"))
    settings = [{}, {"host": "site.test"}, {"ok": "2xx, 401"}, {"host": "site.test", "ok": 204}]
    proxies = run(*(Proxy([nginx.address], health={"path": "/"} | more) for more in settings))
    assert [warnings(proxy)[0] for proxy in proxies] == [
        *("the node answers 401 to /", None, None, "the node answers 200 to /")
    ]
    assert {proxy.get("/", {"Host": "site.test"}).status for proxy in proxies} == {200}


def test_a_slow_request_to_single_threaded_nodes_is_answered_by_the_first(run):
    def single_threaded():
        def respond(request):
            with busy:
                finish.wait(30)
                request.reply(b"rendered")

        busy, origin = threading.Lock(), Origin(respond)
        origin.before_probe = lambda: busy.acquire() and busy.release()
        origin.finish = finish = threading.Event()
        return origin

    origins = dict(zip("abc", run(*(single_threaded() for _ in range(3))), strict=True))
    nodes = {name: origin.address for name, origin in origins.items()}
    proxy = run(Proxy(nodes, health={"interval": 0.1, "timeout": 0.4}))
    first, second, third = proxy.locate("/slow")["preference"]
    with proxy.client() as client:
        client.connection.request("GET", "/slow")
        wait_until(lambda: origins[second].fetches and not proxy.nodes()[second]["healthy"])
        proxy.wait_serving(third)
        origins[first].finish.set()
        response = client.connection.getresponse()
        assert (response.headers["X-Node"], response.read()) == (first, b"rendered")
    assert not origins[third].fetches
    origins[second].finish.set()


@pytest.mark.parametrize("version", ["1.1", "1.0"])
def test_a_quiet_stream_is_closed_when_its_client_leaves(run, version):
    def respond(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        request.rfile.read()
        closed.set()

    closed = threading.Event()
    proxy = run(Proxy([run(Origin(respond)).address]))
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=20) as client:
        client.sendall(f"GET /events HTTP/{version}\r\nHost: h\r\n\r\n".encode())
        assert client.recv(1000).endswith(b"\r\n\r\n")
    assert closed.wait(20)  # The read timeout is 60 s.


def test_a_server_of_the_wrong_kind_is_named(run):
    memcached, redis = run(Memcached(), Redis())
    locked, replica = run(
        Redis(["--requirepass", "x"]), Redis(["--replicaof", "127.0.0.1", redis.port])
    )
    nodes = {"m": memcached.address, "r": redis.address, "s": locked.address}
    as_http, as_store = run(Proxy(nodes), Proxy({"r": replica.address}, backend="redis"))
    # On a busy machine the first probe may not wait for its answer, and then requests prompt one.
    wait_until(lambda: as_http.get("/").status == 503)
    assert [node["reason"] for node in as_http.nodes().values()] == [
        f"the node is not HTTP but {kind}; set backend: {kind}"
        for kind in ("memcached", "redis", "redis")
    ]
    assert "read-only replica" in as_store.nodes()["r"]["reason"]


def test_a_server_that_speaks_something_else_is_out(run):
    def greet(*ignored):
        server.connections[-1].sendall(b"SSH-2.0-x\r\n")

    server = run(Origin(greet))
    server.before_probe = greet
    proxy = run(Proxy({"a": server.address}))
    wait_until(lambda: proxy.get("/").status == 503)
    assert "does not answer in HTTP" in proxy.nodes()["a"]["reason"]


def test_a_ca_from_plain_openssl_is_accepted_whatever_pythons_defaults(run, tmp_path, monkeypatch):
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for words in (
        f"req -x509 {new_key} -subj /CN=ca -keyout ca.key -out ca.crt",
        f"req {new_key} -subj /CN=n -addext subjectAltName=IP:127.0.0.1 -keyout n.key -out n.csr",
        "x509 -req -in n.csr -CA ca.crt -CAkey ca.key -copy_extensions copy -out n.crt",
    ):
        command = [require("openssl", "openssl"), *words.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "n.crt", tmp_path / "n.key")
    origin, default = run(Origin(tls=server)), ssl.create_default_context

    def as_in_3_13(**options):
        context = default(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    def shake_hands(context):
        sock = socket.create_connection(("127.0.0.1", origin.port), timeout=20)
        context.wrap_socket(sock, server_hostname="127.0.0.1").close()

    flags = verifying_context(None).verify_flags
    monkeypatch.setattr(ssl, "create_default_context", as_in_3_13)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(as_in_3_13(cafile=tmp_path / "ca.crt"))
    shake_hands(verifying_context(tmp_path / "ca.crt"))
    assert verifying_context(None).verify_flags == flags


async def test_a_system_that_refuses_options_on_a_reset_socket_raises_nothing():
    class Refusing:
        """As macOS does. It stands for the transport too."""

        def setsockopt(self, *arguments):
            raise OSError(22, "Invalid argument")

        getsockopt = write = setsockopt

        def fileno(self):
            return 99

        def is_closing(self):
            return False

        def get_extra_info(self, name):
            return self

    connection = Connection(Turn())
    connection.connection_made(Refusing())
    connection.discard_on_close()
    assert connection.was_reset()

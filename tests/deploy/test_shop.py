"""The recipes of docs/pools.md on real HAProxy, with only their ports and paths replaced."""

import contextlib
import http.client
import json
import re
import ssl
import subprocess

import pytest
import trustme
from ruamel.yaml import YAML

from tests.support.caches import Site, varnish_cache
from tests.support.client import Client
from tests.support.haproxy import HAProxy
from tests.support.origin import Origin
from tests.support.processes import REPOSITORY, free_port, require, start_all, wait_until
from tests.support.proxy import Proxy

MANUAL = (REPOSITORY / "docs/pools.md").read_text()
SHOP, BLOG = "shop.example", "blog.example"
VISITOR = "127.0.0.7"
PURGER = "127.0.0.9"  # in the recipe's purge.allow


def recipe(heading, language, ports):
    """A section's only block in that language. A port that is not in `ports` is a KeyError."""
    section = MANUAL.partition(f"# {heading}\n")[2].partition("\n#")[0]
    (block,) = re.findall(rf"(?s)```{language}\n(.*?)```", section)
    return re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(ports[int(port[0])]), block)


def proxy_on(text):
    """With the recipe's settings, and none of the usual ones that would add a listener or pool."""
    proxy = Proxy()
    for name in ("listen", "nodes", "upstream"):
        proxy.settings.pop(name, None)
    proxy.configure(**YAML(typ="safe", pure=True).load(text), access_log="access.log")
    return proxy


def logged(proxy, path):
    """The access log's first line about a path."""

    def find():
        whole_lines = (proxy.directory / "access.log").read_text().split("\n")[:-1]
        return next((line for line in map(json.loads, whole_lines) if line["path"] == path), None)

    return wait_until(find)


class TlsClient(Client):
    """Connects from `source`, and accepts only a certificate for `host`."""

    def __init__(self, port, authority, host, source):
        context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
        self.connection = http.client.HTTPConnection("127.0.0.1", port, 20, (source, 0))
        self.connection.connect()
        self.connection.sock = context.wrap_socket(self.connection.sock, server_hostname=host)


class RecordingSite(Site):
    def __init__(self):
        super().__init__()
        self.heard = {}  # the last request's fields, by path

    def _respond(self, request):
        self.heard[request.path] = request.headers
        super()._respond(request)


class Shop:
    def __init__(self, exits):
        self.site = start_all(exits, RecordingSite())
        self.ports = ports = {port: free_port() for port in (443, 8443, 6081, 6082, 6083)}
        no_handoff = f"127.0.0.1:{free_port()}"
        caches = [
            varnish_cache(self.site.address, no_handoff, port=ports[port])
            for port in (6081, 6082, 6083)
        ]
        start_all(exits, *caches)

        self.authority = trustme.CA()
        self.proxy = proxy_on(recipe("Pools, routes and listeners", "yaml", ports))
        for name, host in {"shop": SHOP, "blog": BLOG}.items():
            leaf = self.authority.issue_cert(host)
            leaf.cert_chain_pems[0].write_to_path(self.proxy.directory / f"{name}.crt")
            leaf.private_key_pem.write_to_path(self.proxy.directory / f"{name}.key")
        start_all(exits, self.proxy)
        wait_until(self._all_serve)
        self.proxy.admin("GET", "/metrics")  # Once they have answered this, the workers know too.
        # HAProxy is last, or its first check would fail and take the proxy out.
        sections = recipe("Behind a TCP balancer", "haproxy", ports)
        start_all(exits, HAProxy(sections, port=ports[443]))

    def _all_serve(self):
        pools = self.proxy.call("GET", "/pools")["pools"]
        return {pool["name"]: pool["serving"] for pool in pools} == {"pages": 2, "static": 1}

    def client(self, host, source=VISITOR):
        return TlsClient(self.ports[443], self.authority, host, source)

    def request(self, method, path, fields=None, host=SHOP, source=VISITOR):
        with self.client(host, source) as client:
            return client.request(method, path, {"Host": host} | (fields or {}))

    def publish(self, tag):
        """Cache tagged pages on every node, and change them at the origin. Return their paths."""
        paths = [*(f"/{tag}/{number}" for number in range(12)), f"/static/{tag}.css"]
        self.site.fields_of |= {path: {"Cache-Tags": tag} for path in paths}
        assert {self.request("GET", path).node for path in paths} == {"a", "b", "c"}
        self.site.versions.update(paths)
        return paths

    def versions(self, paths):
        return {self.request("GET", path).text for path in paths}


@pytest.fixture(scope="module")
def shop():
    with contextlib.ExitStack() as exits:
        yield (shop := Shop(exits))
        assert "Traceback" not in shop.proxy.log


@pytest.mark.parametrize("host", [SHOP, BLOG])
def test_each_site_has_its_own_certificate_and_both_pools(shop, host):
    with shop.client(host) as client:
        assert client.connection.sock.getpeercert()["subjectAltName"] == (("DNS", host),)
        page = client.get("/about", {"Host": host})
        style = client.get("/static/site.css", {"Host": host})
    assert (page.status, style.status) == (200, 200)
    owner = shop.proxy.call("GET", "/locate", params={"pool": "pages", "key": f"{host}/about"})
    assert (page.node, style.node) == (owner["node"], "c")


@pytest.mark.parametrize(
    ("path", "pool", "source"),
    [("/who", "pages", "127.0.0.5"), ("/static/who", "static", "127.0.0.6")],
)
def test_the_origin_and_the_log_get_the_real_address(shop, path, pool, source):
    assert shop.request("GET", path, {"X-Forwarded-For": PURGER}, source=source).status == 200
    heard = shop.site.heard[path]
    # Varnish appends the proxy's address.
    assert heard.get_all("X-Forwarded-For") == [f"{source}, 127.0.0.1"]
    assert heard["X-Forwarded-Proto"] == "https"
    line = logged(shop.proxy, path)
    assert (line["client"], line["pool"]) == (source, pool)


@pytest.mark.parametrize("forged", [{}, {"X-Forwarded-For": PURGER}])
@pytest.mark.parametrize("target", ["/", "/static/"])
def test_a_visitor_cannot_purge(shop, target, forged):
    tag = f"kept-{len(target)}-{len(forged)}"
    paths = shop.publish(tag)
    assert shop.request("BAN", target, {"Cache-Tags": tag} | forged).status == 403
    assert shop.versions(paths) == {"1"}


def test_a_tag_purge_from_the_allowed_address_clears_both_pools(shop):
    sale, other = shop.publish("sale"), shop.publish("other")
    assert shop.versions(sale) == {"1"}
    assert shop.request("BAN", "/", {"Cache-Tags": "sale"}, source=PURGER).status == 200
    assert shop.versions(sale) == {"2"}
    assert shop.versions(other) == {"1"}


def test_http2_is_terminated_in_front_and_forged_fields_are_dropped(run, tmp_path):
    curl = require("curl", "curl")
    node = run(Origin(lambda request: request.reply(json.dumps(request.headers.items()).encode())))
    ports = {443: free_port(), 8080: free_port()}
    proxy = proxy_on(recipe("HTTP/2", "yaml", ports))
    proxy.configure(nodes={"a": node.address})
    haproxy = HAProxy(recipe("HTTP/2", "haproxy", ports), port=ports[443])
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    both = authority.issue_cert(SHOP).private_key_and_cert_chain_pem
    both.write_to_path(haproxy.directory / "shop.pem")
    run(proxy, haproxy)
    proxy.wait_serving("a")

    site = f"{SHOP}:{haproxy.port}"
    forged = {"For": PURGER, "Proto": "http", "Host": "forged.example", "Port": "1"}
    command = [
        *(curl, "--disable", "--silent", "--show-error", "--fail", "--http2"),
        *("--cacert", tmp_path / "ca.pem", "--resolve", f"{site}:127.0.0.1"),
        *("--interface", VISITOR, "--write-out", "\n%{http_version}"),
        *(
            word
            for name, value in forged.items()
            for word in ("-H", f"X-Forwarded-{name}: {value}")
        ),
        f"https://{site}/h2",
    ]
    body, version = subprocess.check_output(command, text=True, timeout=30).split("\n")

    assert version == "2"
    heard = [(name.lower(), value) for name, value in json.loads(body)]
    assert sorted(field for field in heard if field[0].startswith("x-forwarded-")) == [
        ("x-forwarded-for", f"{VISITOR}, 127.0.0.1"),
        ("x-forwarded-host", site),
        ("x-forwarded-proto", "https"),
    ]
    assert logged(proxy, "/h2")["client"] == VISITOR

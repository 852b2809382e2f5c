import ipaddress

import pytest

from config.loading import validate_settings
from proxy.protocols.http1.addresses import Networks, read_ip
from proxy.protocols.http1.forwarding import Peer
from proxy.protocols.http1.request import read_request
from proxy.supervisor.worker_config import worker_config
from proxy.worker.pools.keys import compile_keys

TARGET = b"/shop/caf%C3%A9//7?xid=0&id=a%20b&id=2&empty="
HEAD = (
    b"GET " + TARGET + b" HTTP/1.1\r\nHost: Shop.Example.:8080\r\nx-user:  u1 \r\nX-Empty:\r\n"
    b"Cookie: xsid=0; a=b\r\nCookie: c=d; sid=s1; sid=s2\r\n"
    b"X-Forwarded-For: 127.9.9.9, 127.5.5.5:4711\r\nX-Forwarded-For: 127.0.0.2"
)


def key_of(templates, trusted=(), head=HEAD, **query):
    config = worker_config(validate_settings({"key": templates, "query": query}), 1024, b"").pools[
        "default"
    ]
    fallbacks = []
    peer = Peer("127.0.0.1", Networks(map(ipaddress.ip_network, trusted)), b"http", b"")
    request = read_request(head + b"\r\n\r\n", b"", frozenset())
    key = compile_keys(config, lambda: fallbacks.append(1))(request, peer)
    return key, len(fallbacks)


@pytest.mark.parametrize(
    ("template", "key"),
    [
        ("{uri}", TARGET),
        ("{path}", b"/shop/caf%C3%A9//7"),
        ("{host}", b"shop.example"),
        ("{client_ip}", b"127.0.0.1"),
        ("{header:X-User}", b"u1"),
        ("{query:id}", b"a%20b"),
        ("{cookie:sid}", b"s1"),
        ("{segment:1}", b"shop"),
        ("{segment:4}", b"7"),
        ("é:{host}/{segment:2}", "é:shop.example/caf%C3%A9".encode()),
    ],
)
def test_each_field(template, key):
    assert key_of([template]) == (key, 0)


@pytest.mark.parametrize(
    "template",
    [
        "{header:X-Empty}",
        "{header:User}",
        "{query:empty}",
        "{query:d}",
        "{cookie:id}",
        "{segment:3}",
        "{segment:5}",
        "{path}{cookie:absent}",
    ],
)
def test_a_missing_or_empty_field_passes_to_the_next_template_and_last_to_the_uri(template):
    assert key_of([template, "{host}"]) == (b"shop.example", 0)
    assert key_of([template]) == (TARGET, 1)


def test_the_client_is_the_nearest_hop_that_is_not_trusted():
    assert key_of(["{client_ip}"], trusted=["127.0.0.0/24"]) == (b"127.5.5.5", 0)
    assert key_of(["{client_ip}"], trusted=["127.0.0.2/32"]) == (b"127.0.0.1", 0)


@pytest.mark.parametrize(
    ("text", "usual", "inside"),
    [
        ("127.0.0.9", "127.0.0.9", True),
        ("127.0.0.9:80", "127.0.0.9", True),
        ("::FFFF:127.0.0.9", "127.0.0.9", True),
        ("[0:0::1]:80", "::1", True),
        ("::1%lo", "::1", True),
        ("127.0.1.0", "127.0.1.0", False),
        ("7f00:1::", "7f00:1::", False),
        ("127.9", "unknown", False),
        ("127.0.0.9\xff", "unknown", False),
        ("_hidden", "unknown", False),
    ],
)
def test_addresses_as_load_balancers_write_them(text, usual, inside):
    ip, packed = read_ip(text.encode("latin-1"))
    networks = Networks(map(ipaddress.ip_network, ["127.0.0.0/24", "::1"]))
    assert (ip.decode(), networks.includes(packed)) == (usual, inside)


@pytest.mark.parametrize(("host", "key"), [("[::1]", "[::1]"), ("[::1]:80", "[::1]"), ("A", "a")])
def test_the_host_loses_only_its_port(host, key):
    assert key_of(["{host}"], head=b"GET / HTTP/1.1\r\nHost: " + host.encode()) == (key.encode(), 0)


@pytest.mark.parametrize(
    ("target", "ignoring", "sorting"),
    [
        ("/p", "/p", "/p"),
        ("/p?", "/p", "/p"),
        ("/p?utm_source=a&gclid", "/p", "/p?gclid&utm_source=a"),
        ("/p?b=1&utm_=x&&a=gclid", "/p?b=1&a=gclid", "/p?a=gclid&b=1&utm_=x"),
        ("/p&gclid=1?gclid2=1&xutm_a&f[x]=1", "/p&gclid=1?gclid2=1&xutm_a", None),
    ],
)
def test_query_settings_change_uri_wherever_it_is_used(target, ignoring, sorting):
    head = f"GET {target} HTTP/1.1\r\nHost: h".encode()
    ignore = "utm_*, gclid, f[x]"
    assert key_of(["{uri}"], head=head, ignore=ignore)[0].decode() == ignoring
    assert key_of(["{host}{uri}"], head=head, ignore=ignore)[0].decode() == "h" + ignoring
    assert key_of(["{cookie:a}"], head=head, ignore=ignore)[0].decode() == ignoring
    assert not sorting or key_of(["{uri}"], head=head, sort=True)[0].decode() == sorting

"""The PROXY protocol, and the choice of certificate."""

import asyncio
import socket
import ssl

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from proxy.net.proxy_protocol import read_client
from proxy.protocols.proxy_header import client_in, header_size
from tests.support.origin import Origin
from tests.support.processes import wait_until
from tests.support.proxy import Proxy
from tests.support.rig import settle

V2 = b"\r\n\r\n\0\r\nQUIT\n"
HEADERS = {
    b"PROXY TCP4 127.0.0.9 127.0.0.1 1 2\r\n": "127.0.0.9",
    b"PROXY TCP6 0:0::1 ::1 65535 2\r\n": "::1",
    b"PROXY UNKNOWN\r\n": "unknown",
    V2 + b"\x21\x11\0\x0c\x7f\0\0\x09\x7f\0\0\x01\0\1\0\2": "127.0.0.9",
    V2 + b"\x21\x21\x20\x24" + bytes(15) + b"\1" + bytes(20 + 8192): "::1",
    V2 + b"\x20\0\0\0": "unknown",
}


@pytest.mark.parametrize("step", [1, 7, 100_000])
@pytest.mark.parametrize("header", HEADERS, ids=range(len(HEADERS)))
async def test_a_header_is_taken_however_it_is_split_and_what_follows_is_left(header, step):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        reading, data = asyncio.create_task(read_client(ours)), header + b"\nGET"
        starts = range(0, min(len(data), 70), step)
        for start in starts:
            theirs.sendall(data[start : None if start == starts[-1] else start + step])
            await settle()
        assert (await reading, ours.recv(100)) == (HEADERS[header], b"\nGET")


@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.1\r\n",
        b"PROXY TCP4 ::1 ::1 1 2\r\n",
        b"PROXY TCP4 127.0.0.1 127.0.0.1 1 2\n",
        b"PROXY " + b"x" * 200,
        b"PROXY TCP4 127",
        V2 + b"\x11\x11\0\x0c" + bytes(12),
        V2 + b"\x21\x11\0\x04" + bytes(4),
    ],
)
async def test_a_bad_header_is_refused(data):
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(ValueError, match="PROXY header"):
        theirs.sendall(data)
        theirs.shutdown(socket.SHUT_WR)
        await read_client(ours)


@given(st.sampled_from(list(HEADERS)[:4]), st.integers(0, 27), st.binary(max_size=4))
def test_a_damaged_header_gives_an_address_or_a_refusal(header, place, junk):
    data = header[:place] + junk + header[place + 1 :]
    try:
        size = header_size(data)
        client = client_in(data[:size]) if size and size <= len(data) else "unknown"
    except ValueError as error:
        assert "PROXY header" in str(error)
    else:
        assert client == "unknown" or socket.getaddrinfo(client, 0, flags=socket.AI_NUMERICHOST)


def exchange(port, data, source="127.0.0.1"):
    with socket.create_connection(("127.0.0.1", port), 20, (source, 0)) as sock:
        try:
            sock.sendall(data)
            return sock.makefile("rb").read()
        except ConnectionError:
            return b""


def test_only_a_trusted_balancers_header_gets_in_and_refusals_are_logged_sparingly(run):
    origin = run(Origin(lambda request: request.reply(request.headers["X-Forwarded-For"].encode())))
    settings = {"trusted_proxies": "127.0.0.1", "downstream": {"head_timeout": 2}}
    proxy = run(Proxy({"a": origin.address}, proxy_protocol=True, **settings))
    request = b"GET / HTTP/1.0\r\nX-Forwarded-For: 127.6.6.6\r\n\r\n"
    header = next(iter(HEADERS))
    assert exchange(proxy.port, header + request).endswith(b"\r\n\r\n127.0.0.9")
    assert exchange(proxy.port, header + request, source="127.0.0.2") == b""
    assert {exchange(proxy.port, request) for _ in range(50)} == {b""}
    assert exchange(proxy.port, header[:10]) == b""
    wait_until(lambda: "from 127.0.0.2: it is not from one of trusted_proxies" in proxy.log)
    assert proxy.log.count("closed a connection") <= 3


def test_each_client_gets_the_certificate_for_the_name_that_it_asks_for(run, tmp_path):
    authority, names, tls = trustme.CA(), ["first.test", "*.shop.test", "www.shop.test"], []
    for number, name in enumerate(names):
        path = tmp_path / f"{number}.pem"
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(path)
        tls.append({"cert": str(path), "key": str(path)})
    proxy, context = run(Proxy(tls=tls)), ssl.create_default_context()
    context.check_hostname = False
    authority.configure_trust(context)

    def given_for(name):
        sock = socket.create_connection(("127.0.0.1", proxy.port), 20)
        with context.wrap_socket(sock, server_hostname=name) as secure:
            return secure.getpeercert()["subjectAltName"][0][1]

    asked = ["WWW.shop.test", "img.shop.test", "a.b.shop.test", "shop.test", None]
    assert list(map(given_for, asked)) == [names[2], names[1], *[names[0]] * 3]

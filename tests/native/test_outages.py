"""Nodes that fail, and the proxy's own reloads and ends."""

import signal
import time

import pytest

from tests.support.cable import Cable
from tests.support.native import NativeProxy
from tests.support.stores import Memcached, Redis

# While the node is away: a command, the start of its reply, and the key's value afterwards.
AWAY = {
    Memcached: [
        (b"get %", b"END\r\n", b"1"),
        (b"mg % v k Oab", b"EN k% Oab\r\n", b"1"),
        (b"delete %", b"NOT_FOUND\r\n", None),
        (b"set % 0 0 1\r\n2", b"SERVER_ERROR", None),
        (b"incr % 1", b"SERVER_ERROR", b"1"),
        (b"append % 0 0 1 noreply\r\n2", b"", None),
        (b"flush_all", b"SERVER_ERROR a is out", b"1"),
    ],
    Redis: [
        (b"GET %", b"-ERR no node", b"1"),
        (b"MGET % other", b"-ERR no node", b"1"),
        (b"DEL %", b":0\r\n", None),
        (b"DEL % absent absent2", b":0\r\n", None),
        (b"SET % 2 EX 100", b"-ERR no node", None),
        (b"SET % 2 NX", b"-ERR no node", b"1"),
        (b"INCR %", b"-ERR no node", b"1"),
        (b"FLUSHDB", b"-ERR a is out", b"1"),
    ],
}


def test_a_node_that_was_away_returns_with_nothing_stale_and_nothing_else_lost(run, kind):
    a, b = run(kind(), kind())
    cable, settings = (
        run(Cable(a.port)),
        {"health": {"interval": 0.1}, "store": {"allow_flush": True}},
    )
    proxy = run(NativeProxy({"a": cable.address, "b": b.address}, backend=kind.backend, **settings))
    names = [proxy.key_owned_by("a", f"k{n}-").encode() for n in range(len(AWAY[kind]))]
    for name in names:
        assert proxy.request("PUT", f"/{name.decode()}", body=b"1").status == 204
    a.put({b"another-program's": b"stays"})
    cable.close()
    proxy.wait_serving("a", False)
    with proxy.talk() as talk:
        for name, (command, reply, _) in zip(names, AWAY[kind], strict=True):
            said = talk.say(command.replace(b"%", name) + b"\r\n")
            assert said.startswith(reply.replace(b"%", name)) and bool(said) == bool(reply), said
        assert proxy.metric("local_responses_total", code="503") >= 4
        cable.start()
        proxy.wait_serving("a")
        assert [a.get(b"ringproxy:" + name) for name in names] == [left for *_, left in AWAY[kind]]

        assert talk.say(AWAY[kind][-1][0] + b"\r\n") in (b"OK\r\n", b"+OK\r\n")
    assert a.keys() == {b"another-program's"}
    assert proxy.metric("keys_deleted_total", reason="flush") >= 4


def test_a_connection_outlives_reloads_and_an_upgrade_and_is_reset_at_the_end(run):
    store = run(Redis())
    proxy = run(NativeProxy({"a": store.address}, backend="redis", downstream={"body_timeout": 1}))
    with proxy.talk() as talk, proxy.talk() as stalling:
        assert b"needs store.allow_flush" in talk.ask("INCR n", "FLUSHALL")
        assert stalling.last_words(b"*2\r\n$3\r\nGET\r\n").endswith(b"has stopped sending\r\n")
        listener = proxy.settings["listeners"][0] | {"password": "sesame"}
        proxy.reload(listeners=[listener], downstream={})
        assert "listening on" in proxy.upgrade()
        assert talk.ask("INCR n") == b":2\r\n"
        with proxy.talk() as late:
            assert late.ask("GET n", "AUTH sesame", "GET n").endswith(
                b"required.\r\n+OK\r\n$1\r\n2\r\n"
            )
        talk.ask([b"RPUSH", b"q", bytes(3_000_000)])
        talk.sock.sendall(b"LPOP q\r\n")
        assert talk.sock.recv(1) == b"$"
        proxy.process.send_signal(signal.SIGTERM)
        time.sleep(1)  # The reply waits in the kernel's queue meanwhile.
        assert len(talk.read_until(b"\0\r\n")) == 3_000_011
        with pytest.raises(ConnectionResetError):
            talk.sock.recv(1)
    assert proxy.process.wait(timeout=20) == 0

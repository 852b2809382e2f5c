"""Whatever is sent, and wherever it is split, the same commands and replies are read."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.net.connection import Turn
from proxy.net.stores import PROTOCOLS
from proxy.net.stores.receivers import Replies
from proxy.protocols.resp import frames
from tests.support.fuzz_native import read_all
from tests.support.native import resp
from tests.support.rig import Wire

VALUES = st.lists(
    st.sampled_from([b"\r\n", b"\n", b"$1", b"*", b"END", b" ", b"\0"]), max_size=6
).map(b"".join)
KEYS = st.from_regex(rb"[!-~]{1,12}", fullmatch=True)


def splits(data):
    return [[data[:at], data[at:]] for at in range(len(data))] + [[bytes([byte]) for byte in data]]


@settings(max_examples=40)
@given(st.lists(st.lists(VALUES, min_size=1, max_size=4), min_size=1, max_size=3))
def test_redis_commands(commands):
    expected = ["too large" if max(map(len, words)) > 10 else words for words in commands]
    for pieces in splits(resp(*commands) + b"\r\n*0\r\nPING  'a b'\n"):
        assert read_all("redis", pieces, limit=10) == [*expected, [b"PING", b"a b"]]


@settings(max_examples=40)
@given(st.lists(st.tuples(KEYS, VALUES, st.booleans()), min_size=1, max_size=3))
def test_memcached_commands(items):
    data, expected = b"", []
    for key, value, noreply in items:
        words = [b"set", key, b"5", b"-1", b"%d" % len(value)]
        data += b"%b\r\n%b\r\nget  %b k\n" % (b" ".join(words + [b"noreply"] * noreply), value, key)
        too_large = len(value) > 10 and b"SERVER_ERROR object too large for cache\r\n"
        expected += [
            too_large or (words, value + b"\r\n", noreply),
            ([b"get", key, b"k"], b"", False),
        ]
    for pieces in splits(data):
        assert read_all("memcached", pieces, limit=10) == expected


@pytest.mark.parametrize(
    ("backend", "three"),
    [
        ("memcached", b"VA 4 f0 s4\r\nEN\r\n\r\nEN\r\nSTAT a 1\r\nSTAT b 2\r\nEND\r\n"),
        ("redis", b"+OK\r\n%1\r\n$2\r\n\r\n\r\n*3\r\n_\r\n*0\r\n$-1\r\n~1\r\n=5\r\ntxt:a\r\n"),
    ],
)
async def test_replies_of_nodes(backend, three):
    connection = PROTOCOLS[backend](Turn())
    assert connection.measure(2 * three, 0, 3) == (len(three), 0, 1)
    for at in range(len(three)):
        end, left, needed = connection.measure(three[:at], 0, 3)
        assert left and at < end + needed <= len(three)
        assert connection.measure(three, end, left) == (len(three), 0, 1)
    for pieces in splits(three):
        wire, got = Wire(PROTOCOLS[backend](Turn())), Replies(3, as_frames=True)
        for _ in range(3):
            wire.protocol.send(b"command", got)
        for piece in pieces:
            await wire.send(piece)
        assert (len(got.all), b"".join(got.all), wire.closed) == (3, three, False)


@pytest.mark.parametrize("size", [0, 9, 10, 2048, 2049, 100_000])
def test_a_command_is_written_as_redis_reads_it(size):
    words = [b"SET", bytes(size), bytes(size)]
    assert frames.command(words) == resp(words)

"""Spoiled commands and replies in memcached's protocol and Redis's. See fuzz.py."""

import contextlib
import random
import socket

import hiredis

from proxy.protocols.inbox import BadInput, Inbox
from proxy.protocols.memcached.requests import RequestReader
from proxy.protocols.resp import frames
from proxy.protocols.resp.requests import CommandReader
from tests.support.differential import Commands
from tests.support.fuzz import spoil


def read_all(backend, pieces, limit=6000):
    """The commands in some bytes, and then the words of any error that ends the connection."""
    inbox, found = Inbox(), []
    if backend == "redis":
        reader = CommandReader(inbox)
        reader.max_word, reader.max_command = limit, 100 * limit
    else:
        reader = RequestReader(inbox)
        reader.max_value = limit
    try:
        for piece in pieces:
            inbox.feed(piece)
            while (read := reader.read()) is not None:
                if backend == "redis":
                    found.append("too large" if reader.is_too_large else read)
                else:
                    found.append(read.error or (read.words, read.value, read.noreply))
    except BadInput as error:
        found.append(f"closed: {error}")
    return found


def _pieces(data, chance):
    step = chance.choice([1, 2, 7, 64])
    return [data[at : at + step] for at in range(0, len(data), step)]


def _spoiled(backend, chance):
    commands = Commands(backend, chance).some(chance.randint(1, 3))
    return (
        spoil(b"".join(commands).replace(b"x" * 5000, b"y"), chance)
        if chance.random() < 0.9
        else b"".join(commands)
    )


def try_memcached_command(chance):
    """How the bytes arrive changes nothing, and a value has the length that its line gives."""
    data = _spoiled("memcached", chance)
    found = read_all("memcached", [data])
    assert read_all("memcached", _pieces(data, chance)) == found, data
    for words, value, _ in (each for each in found if isinstance(each, tuple)):
        assert not value or len(value) == int(words[2 if words[0] == b"ms" else 4]) + 2, data
    return all(isinstance(each, tuple) for each in found)


def try_redis_command(chance):
    """The same; and up to any inline command, we read what hiredis does."""
    data = _spoiled("redis", chance)
    found, judge = read_all("redis", [data]), hiredis.Reader()
    assert read_all("redis", _pieces(data, chance)) == found, data
    judge.feed(data)
    rest = data
    for words in (each for each in found if isinstance(each, list)):
        written = frames.command(words)
        assert written == hiredis.pack_command(tuple(words)), data
        if not rest.startswith(written):
            break
        assert judge.gets() == words, data
        rest = rest[len(written) :]
    else:  # Nothing whole has been overlooked.
        with contextlib.suppress(hiredis.ProtocolError, TypeError):
            more = judge.gets() if rest[:1] == b"*" else None
            is_command = more and all(type(word) is bytes for word in more)
            assert not (is_command and rest.startswith(hiredis.pack_command(tuple(more)))), data
    return bool(found) and all(isinstance(each, list) for each in found)


def _value(chance, depth=0):
    if depth < 3 and chance.random() < 0.4:
        kind, count = chance.choice(b"*~%"), chance.randint(0, 3)
        inner = [_value(chance, depth + 1) for _ in range(count)]
        inner = [b"+k%d\r\n%b" % pair for pair in enumerate(inner)] if kind == ord("%") else inner
        return b"%c%d\r\n%b" % (kind, count, b"".join(inner))
    text = chance.choice([b"", b"\r\n", b"*2\r\n", chance.randbytes(40)])
    simple = [
        b"+OK",
        b"-ERR no",
        b":-5",
        b"$-1",
        b"*-1",
        b"_",
        b"#t",
        b",1.5",
        b"(1",
        b"=5\r\ntxt:a",
    ]
    return chance.choice([frames.bulk(text), chance.choice(simple) + b"\r\n"])


def try_redis_reply(chance):
    """A reply ends where hiredis finds that it does."""
    data = spoil(_value(chance) + b"+NEXT\r\n", chance)
    end, left, needed = frames.measure(data, 0, 1)
    assert end <= len(data) and (left or needed), data
    if left:
        assert not needed or end + needed > len(data), data
        return False
    judge = hiredis.Reader(notEnoughData=...)
    with contextlib.suppress(hiredis.ProtocolError, TypeError, UnicodeError):
        judge.feed(data[: end - 1])
        assert judge.gets() is ..., data
        judge.feed(data[end - 1 : end])
        assert judge.gets() is not ..., data
    return True


COMMANDS_AND_REPLIES = (try_memcached_command, try_redis_command, try_redis_reply)


def try_listener(chance: random.Random, proxy, bystander):
    """Whatever one client sends, another gets its own replies, on the same connections to nodes."""
    backend = proxy.settings["backend"]
    data, mine = _spoiled(backend, chance), b"%d" % chance.getrandbits(40)
    with proxy.talk() as talk:
        talk.sock.sendall(data)
        talk.sock.shutdown(socket.SHUT_WR)
        if backend == "redis":
            said = bystander.ask([b"SET", b"mine", mine], b"GET mine")
        else:
            said = bystander.say(b"set mine 0 0 %d\r\n%b\r\nget mine\r\n" % (len(mine), mine))
        replies = talk.last_words(b"")
    assert said.startswith((b"+OK", b"STORED")) and b"\r\n%b\r\n" % mine in said, data
    assert b"ringproxy:k" not in replies and b"bad response" not in replies, data
    return b"ERR" not in replies

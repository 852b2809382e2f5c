"""Reading a client's commands.

Every word is checked, and the line is written afresh: a node that could not parse one would read
the value after it as commands, on a connection that other clients share.
"""

from enum import Enum, auto
from typing import Final

from mypy_extensions import mypyc_attr

from proxy.protocols.inbox import MAX_KEYS, BadInput, Inbox
from proxy.protocols.memcached.meta import Meta
from proxy.protocols.memcached.words import BAD_FORMAT, Malformed, lifetime, unsigned
from proxy.protocols.scanning import CR, LF

MAX_LINE: Final = 8 << 20  # for a get of many keys
_BINARY_MAGIC: Final = 0x80
UNKNOWN: Final = b"ERROR\r\n"
TOO_LARGE: Final = b"SERVER_ERROR object too large for cache\r\n"


class Kind(Enum):
    GET = auto()
    STORE = auto()
    CHANGE = auto()  # of one key, with no value
    META = auto()
    LOCAL = auto()  # The proxy answers it.


GET: Final = Kind.GET
STORE: Final = Kind.STORE
CHANGE: Final = Kind.CHANGE
META: Final = Kind.META
LOCAL: Final = Kind.LOCAL


class Verb:
    """It takes from `fewest` to `most` words, with its own but without `noreply`."""

    def __init__(self, name: str, kind: Kind, fewest: int, most: int) -> None:
        self.name, self.kind, self.fewest, self.most = name, kind, fewest, most
        self.takes_noreply = kind is STORE or kind is CHANGE or name in ("flush_all", "verbosity")
        self.touches = name in ("gat", "gats")
        self.gives_token = name in ("gets", "gats")


_VERBS: Final = {
    name.encode(): Verb(name, kind, fewest, most)
    for names, kind, fewest, most in [
        ("get gets", GET, 2, MAX_LINE),
        ("gat gats", GET, 3, MAX_LINE),
        ("set add replace append prepend", STORE, 5, 5),
        ("cas", STORE, 6, 6),
        ("incr decr touch", CHANGE, 3, 3),
        ("delete", CHANGE, 2, 3),
        ("mg ms md ma me", META, 2, MAX_LINE),
        ("mn version quit stats flush_all", LOCAL, 1, MAX_LINE),
        ("verbosity", LOCAL, 2, 2),
    ]
    for name in names.split()
}
SET: Final = _VERBS[b"set"]
CAS: Final = _VERBS[b"cas"]
DELETE: Final = _VERBS[b"delete"]
_NO_VERB: Final = Verb("", LOCAL, 0, 0)


@mypyc_attr(acyclic=True, free_list_len=1)
class Request:
    """If it has an `error`, that is its reply."""

    def __init__(self, verb: Verb, words: list[bytes]) -> None:
        self.verb = verb
        self.words = words
        self.noreply = False
        self.error = b""
        self.meta: Meta | None = None
        self.length = -1  # of the value, if one follows the line
        self.value = b""  # with its CRLF


class RequestReader:
    def __init__(self, inbox: Inbox) -> None:
        self.max_value = 0
        self.max_line = MAX_LINE
        self._inbox = inbox
        self._awaiting: Request | None = None  # its value

    @property
    def is_midway(self) -> bool:
        return self._awaiting is not None

    def read(self) -> Request | None:
        """The next command, if all of it has come. Raise BadInput."""
        inbox, request = self._inbox, self._awaiting or self._read_line()
        if request is None or request.length < 0:
            return request
        if request.length > self.max_value and not len(request.error):
            request.error = TOO_LARGE
        if len(request.error):
            inbox.skip(request.length + 2)
            return request
        if not inbox.has(request.length + 2):
            self._awaiting = request
            return None
        data, end = inbox.data, inbox.at + request.length + 2
        if data[end - 2] != CR or data[end - 1] != LF:
            raise BadInput("bad data chunk")  # The rest of the value must not run as commands.
        request.value, inbox.at, self._awaiting = data[inbox.at : end], end, None
        return request

    def _read_line(self) -> Request | None:
        inbox = self._inbox
        if not inbox.has(1):
            return None
        if inbox.data[inbox.at] == _BINARY_MAGIC:
            raise BadInput("the binary protocol is not supported; set the client to use text")
        end = inbox.line()
        if (inbox.size if end < 0 else int(end - inbox.at)) > self.max_line:
            raise BadInput("line too long")
        if end < 0:
            return None
        data, start, inbox.at = inbox.data, inbox.at, end + 1
        words = _split(data[start : end - 1 if end > start and data[end - 1] == CR else end])
        request = Request(_VERBS.get(words[0], _NO_VERB) if words else _NO_VERB, words)
        try:
            _check(request)
        except Malformed as fault:
            request.error = fault.reply
        return request


def _split(line: bytes) -> list[bytes]:
    """At spaces only: a key may have tabs."""
    words = line.split(b" ", MAX_KEYS + 2)
    if len(words) > MAX_KEYS + 2:
        raise BadInput(f"a command can have at most {MAX_KEYS:,} keys")
    for word in words:
        if not len(word):
            return [word for word in words if len(word)]
    return words


def _check(request: Request) -> None:
    verb, words = request.verb, request.words
    if verb is _NO_VERB:
        if words and words[-1].startswith(b"HTTP/"):  # A web page may have sent it.
            raise BadInput("this is memcached's protocol, not HTTP")
        raise Malformed(UNKNOWN)
    if verb.takes_noreply and len(words) > verb.fewest and words[-1] == b"noreply":
        request.noreply = True
        words.pop()
    if verb.kind is STORE and len(words) > 4:
        request.length = unsigned(words[4], 31)
    if not verb.fewest <= len(words) <= verb.most:
        raise Malformed(UNKNOWN)
    if verb.kind is STORE:
        unsigned(words[2], 32)
        words[3] = lifetime(words[3], BAD_FORMAT)
        if verb is CAS:
            unsigned(words[5], 64)
    elif verb.kind is CHANGE:
        _check_change(verb, words)
    elif verb.touches:
        words[1] = lifetime(words[1], _BAD_LIFETIME)
    elif verb.kind is META:
        if verb.name == "ms":
            request.length = unsigned(words[2] if len(words) > 2 else b"", 31)
        request.meta = Meta(words)


def _check_change(verb: Verb, words: list[bytes]) -> None:
    if verb.name == "touch":
        words[2] = lifetime(words[2], _BAD_LIFETIME)
    elif verb is not DELETE:
        unsigned(words[2], 64, b"CLIENT_ERROR invalid numeric delta argument\r\n")
    elif len(words) == 3 and words.pop() != b"0":
        raise Malformed(BAD_FORMAT[:-2] + b".  Usage: delete <key> [noreply]\r\n")


_BAD_LIFETIME: Final = b"CLIENT_ERROR invalid exptime argument\r\n"

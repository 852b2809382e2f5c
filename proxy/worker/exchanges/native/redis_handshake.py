"""The commands about a Redis client's own connection, which the proxy answers itself."""

import itertools
import os
import time
from typing import Final

from proxy.net.failures import Failure
from proxy.protocols.resp import frames
from proxy.protocols.resp.commands import SPECS, Refusal, Spec, unsupported, wrong_arity
from proxy.protocols.resp.frames import OK, array, bulk, integer, mapping, null, quoted
from proxy.worker.exchanges.native.pipeline import Pipeline
from proxy.worker.exchanges.native.redis_calls import error_for
from proxy.worker.exchanges.native.session import Session

# Clients go by this to learn what they may send. A node that is older refuses what it lacks.
VERSION: Final = b"7.0.0"
MAX_NAME: Final = 1024
NO_LOGIN: Final = "NOAUTH Authentication required."
_WRONG_LOGIN: Final = "WRONGPASS invalid username-password pair or user is disabled."
_INFO: Final = {
    b"server": b"# Server\r\nredis_version:%b\r\nserver_name:ringproxy\r\nredis_mode:standalone\r\n"
    % VERSION,
    b"persistence": b"# Persistence\r\nloading:0\r\n",
    b"replication": b"# Replication\r\nrole:master\r\nconnected_slaves:0\r\n",
    b"cluster": b"# Cluster\r\ncluster_enabled:0\r\n",
}
_serials: Final = itertools.count(1)


class Handshake(Session):
    def __init__(self, pipeline: Pipeline, password: bytes) -> None:
        Session.__init__(self, pipeline, password)
        self.is_resp3 = False
        self._name = b""
        self._id = os.getpid() << 24 | next(_serials) & 0xFFFFFF

    def reply_to_bad_input(self, text: str) -> bytes:
        return frames.error(f"ERR Protocol error: {text}")

    def reply_to_failure(self, failure: Failure) -> bytes:
        return error_for(failure)

    def answer(self, name: str, arguments: list[bytes]) -> bytes:
        """Raise Refusal."""
        if name == "ping" and len(arguments) > 1:
            raise wrong_arity(name)
        if name in ("ping", "echo"):
            return bulk(arguments[0]) if arguments else b"+PONG\r\n"
        if name == "hello":
            return self._hello(arguments)
        if name == "client":
            return self._client(arguments[0].upper(), arguments[1:])
        if name == "command":
            return _describe(arguments, self.is_resp3)
        if name == "info":
            return self._info({each.lower() for each in arguments})
        if name == "time":
            return array([bulk(b"%d" % part) for part in divmod(time.time_ns() // 1000, 10**6)])
        if name == "reset":
            self.is_resp3, self._name, self.is_logged_in = False, b"", not self.password
            return b"+RESET\r\n"
        if name == "auth":
            self._auth(arguments)
        elif name == "select":
            self._select(arguments[0])
        self.has_quit = name == "quit"
        return OK

    def _auth(self, arguments: list[bytes]) -> None:
        if len(arguments) == 1 and not self.password:
            raise Refusal("ERR AUTH was given, but the listener has no password")
        if arguments[:-1] not in ([], [b"default"]) or not self.log_in(arguments[-1]):
            raise Refusal(_WRONG_LOGIN)

    def _select(self, number: bytes) -> None:
        database = self.pipeline.pool.config.login.database
        if number not in (b"0", b"%d" % database):
            raise Refusal(f"ERR DB index is out of range: the pool's store.database is {database}")

    def _hello(self, arguments: list[bytes]) -> bytes:
        if arguments and arguments[0] not in (b"2", b"3"):
            raise Refusal("NOPROTO unsupported protocol version")
        options, name = arguments[1:], self._name
        while options:
            if options[0].upper() == b"AUTH" and len(options) >= 3:
                self._auth(options[1:3])
                options = options[3:]
            elif options[0].upper() == b"SETNAME" and len(options) >= 2:
                name, options = _checked_name(options[1]), options[2:]
            else:
                raise Refusal(f"ERR Syntax error in HELLO option {quoted(options[0])}")
        if not self.is_logged_in:
            raise Refusal(NO_LOGIN)
        self._name = name
        if arguments:
            self.is_resp3 = arguments[0] == b"3"
        facts = {
            b"server": bulk(b"redis"),
            b"version": bulk(VERSION),
            b"proto": integer(3 if self.is_resp3 else 2),
            b"id": integer(self._id),
            b"mode": bulk(b"standalone"),
            b"role": bulk(b"master"),
            b"modules": array([]),
        }
        return mapping([x for key, fact in facts.items() for x in (bulk(key), fact)], self.is_resp3)

    def _client(self, verb: bytes, arguments: list[bytes]) -> bytes:
        wanted = {b"ID": 0, b"GETNAME": 0, b"SETNAME": 1, b"SETINFO": 2}.get(verb)
        if wanted is None:
            raise unsupported(b"CLIENT " + verb, "connections to nodes are shared")
        if len(arguments) != wanted:
            raise wrong_arity(f"client|{verb.decode().lower()}")
        if verb == b"ID":
            return integer(self._id)
        if verb == b"GETNAME":
            return bulk(self._name) if self._name else null(self.is_resp3)
        if verb == b"SETNAME":
            self._name = _checked_name(arguments[0])
        return OK

    def _info(self, asked: set[bytes]) -> bytes:
        is_all = not asked or not asked.isdisjoint([b"all", b"default", b"everything"])
        text = b"\r\n".join([lines for name, lines in _INFO.items() if is_all or name in asked])
        return b"=%d\r\ntxt:%b\r\n" % (len(text) + 4, text) if self.is_resp3 else bulk(text)


def _checked_name(name: bytes) -> bytes:
    if len(name) > MAX_NAME or not all(32 < byte < 127 for byte in name):
        raise Refusal("ERR Client names cannot contain spaces, newlines or special characters.")
    return name


def _describe(arguments: list[bytes], is_resp3: bool) -> bytes:
    """COMMAND, in the six fields that every client knows."""
    verb = arguments[0].upper() if arguments else b"INFO"
    if verb == b"COUNT":
        return integer(len(_DESCRIPTIONS))
    if verb == b"LIST" and len(arguments) == 1:
        return array([bulk(name) for name in _DESCRIPTIONS])
    if verb == b"DOCS":
        return mapping([], is_resp3)
    if verb != b"INFO":
        raise unsupported(b"COMMAND " + verb, "send it to a node")
    names = arguments[1:] or list(_DESCRIPTIONS)
    return array([_DESCRIPTIONS.get(name.lower(), null(is_resp3)) for name in names])


def _description(spec: Spec) -> bytes:
    flags = [] if spec.is_local else [b"+write\r\n" if spec.writes else b"+readonly\r\n"]
    places = [integer(number) for number in (spec.first, spec.last, spec.step)]
    return array([bulk(spec.name.encode()), integer(spec.arity), array(flags), *places])


_DESCRIPTIONS: Final = {s.name.encode(): _description(s) for s in SPECS if "|" not in s.name}

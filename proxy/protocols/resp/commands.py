"""The one table of Redis's commands: which are relayed, and where their keys are."""

from enum import Enum, auto
from typing import Final

from proxy.protocols.resp.frames import quoted
from proxy.protocols.scanning import ZERO


class Refusal(Exception):
    """A command gets this error. The text begins with its code."""


class Keys(Enum):
    """Where a command's keys are. Its name is word 0."""

    NONE = auto()  # The proxy answers it.
    FIRST = auto()
    SECOND = auto()  # after a subcommand
    TWO = auto()
    ALL = auto()
    FROM_SECOND = auto()
    PAIRS = auto()
    COUNTED = auto()  # a number, and so many keys
    SCRIPT = auto()  # the same, after a script
    STORED = auto()  # the same, after a destination
    OPTIONS = auto()  # the first, and any that follows STORE or STOREDIST
    STREAMS = auto()


# As NAME:ARITY. An arity counts the name too, and a negative one is a minimum.
_READS: Final = {
    Keys.NONE: """AUTH:-2 CLIENT:-2 COMMAND:-1 DISCARD:1 ECHO:2 EXEC:1 FLUSHALL:-1 FLUSHDB:-1
        HELLO:-1 INFO:-1 MULTI:1 PING:-1 QUIT:-1 RESET:1 SCRIPT:-2 SELECT:2 TIME:1 UNWATCH:1""",
    Keys.FIRST: """BITCOUNT:-2 BITFIELD_RO:-2 BITPOS:-3 DUMP:2 EXPIRETIME:2 GEODIST:-4 GEOHASH:-2
        GEOPOS:-2 GEORADIUS_RO:-6 GEORADIUSBYMEMBER_RO:-5 GEOSEARCH:-7 GET:2 GETBIT:3 GETRANGE:4
        HEXISTS:3 HEXPIRETIME:-5 HGET:3 HGETALL:2 HKEYS:2 HLEN:2 HMGET:-3 HPEXPIRETIME:-5 HPTTL:-5
        HRANDFIELD:-2 HSCAN:-3 HSTRLEN:3 HTTL:-5 HVALS:2 LINDEX:3 LLEN:2 LPOS:-3 LRANGE:4
        PEXPIRETIME:2 PTTL:2 SCARD:2 SISMEMBER:3 SMEMBERS:2 SMISMEMBER:-3 SRANDMEMBER:-2 SSCAN:-3
        STRLEN:2 SUBSTR:4 TTL:2 TYPE:2 XLEN:2 XPENDING:-3 XRANGE:-4 XREVRANGE:-4 ZCARD:2 ZCOUNT:4
        ZLEXCOUNT:4 ZMSCORE:-3 ZRANDMEMBER:-2 ZRANGE:-4 ZRANGEBYLEX:-4 ZRANGEBYSCORE:-4 ZRANK:-3
        ZREVRANGE:-4 ZREVRANGEBYLEX:-4 ZREVRANGEBYSCORE:-4 ZREVRANK:-3 ZSCAN:-3 ZSCORE:3""",
    Keys.SECOND: """MEMORY|USAGE:-3 OBJECT|ENCODING:3 OBJECT|FREQ:3 OBJECT|IDLETIME:3
        OBJECT|REFCOUNT:3 XINFO|CONSUMERS:4 XINFO|GROUPS:3 XINFO|STREAM:-3""",
    Keys.TWO: "LCS:-3",
    Keys.ALL: "EXISTS:-2 MGET:-2 PFCOUNT:-2 SDIFF:-2 SINTER:-2 SUNION:-2 TOUCH:-2",
    Keys.COUNTED: "SINTERCARD:-3 ZDIFF:-3 ZINTER:-3 ZINTERCARD:-3 ZUNION:-3",
    Keys.SCRIPT: "EVAL_RO:-3 EVALSHA_RO:-3 FCALL_RO:-3",
    Keys.OPTIONS: "SORT_RO:-2",
    Keys.STREAMS: "XREAD:-4",
}
_WRITES: Final = {
    Keys.FIRST: """APPEND:3 BITFIELD:-2 DECR:2 DECRBY:3 EXPIRE:-3 EXPIREAT:-3 GEOADD:-5 GETDEL:2
        GETEX:-2 GETSET:3 HDEL:-3 HEXPIRE:-6 HEXPIREAT:-6 HGETDEL:-5 HGETEX:-5 HINCRBY:4
        HINCRBYFLOAT:4 HMSET:-4 HPERSIST:-5 HPEXPIRE:-6 HPEXPIREAT:-6 HSET:-4 HSETEX:-6 HSETNX:4
        INCR:2 INCRBY:3 INCRBYFLOAT:3 LINSERT:5 LPOP:-2 LPUSH:-3 LPUSHX:-3 LREM:4 LSET:4 LTRIM:4
        PERSIST:2 PEXPIRE:-3 PEXPIREAT:-3 PFADD:-2 PSETEX:4 RESTORE:-4 RPOP:-2 RPUSH:-3 RPUSHX:-3
        SADD:-3 SET:-3 SETBIT:4 SETEX:4 SETNX:3 SETRANGE:4 SPOP:-2 SREM:-3 XACK:-4 XADD:-5
        XAUTOCLAIM:-6 XCLAIM:-6 XDEL:-3 XSETID:-3 XTRIM:-4 ZADD:-4 ZINCRBY:4 ZPOPMAX:-2 ZPOPMIN:-2
        ZREM:-3 ZREMRANGEBYLEX:4 ZREMRANGEBYRANK:4 ZREMRANGEBYSCORE:4""",
    Keys.SECOND: """XGROUP|CREATE:-5 XGROUP|CREATECONSUMER:5 XGROUP|DELCONSUMER:5 XGROUP|DESTROY:4
        XGROUP|SETID:-5""",
    Keys.TWO: """COPY:-3 GEOSEARCHSTORE:-8 LMOVE:5 RENAME:3 RENAMENX:3 RPOPLPUSH:3 SMOVE:4
        ZRANGESTORE:-5""",
    Keys.ALL: "DEL:-2 PFMERGE:-2 SDIFFSTORE:-3 SINTERSTORE:-3 SUNIONSTORE:-3 UNLINK:-2",
    Keys.FROM_SECOND: "BITOP:-4",
    Keys.PAIRS: "MSET:-3 MSETNX:-3",
    Keys.COUNTED: "LMPOP:-4 ZMPOP:-4",
    Keys.SCRIPT: "EVAL:-3 EVALSHA:-3 FCALL:-3",
    Keys.STORED: "ZDIFFSTORE:-4 ZINTERSTORE:-4 ZUNIONSTORE:-4",
    Keys.OPTIONS: "GEORADIUS:-6 GEORADIUSBYMEMBER:-5 SORT:-2",
    Keys.STREAMS: "XREADGROUP:-7",
}
# The first key, the last and the step, as COMMAND gives them. The last counts back if negative.
_RANGES: Final = {
    **dict.fromkeys([Keys.FIRST, Keys.STORED, Keys.OPTIONS], (1, 1, 1)),
    Keys.SECOND: (2, 2, 1),
    Keys.TWO: (1, 2, 1),
    Keys.ALL: (1, -1, 1),
    Keys.FROM_SECOND: (2, -1, 1),
    Keys.PAIRS: (1, -1, 2),
}
_SPLIT: Final = ("del", "exists", "mget", "mset", "touch", "unlink")
# How deep in their replies these have the names of keys.
_NAMING: Final = {"lmpop": 1, "zmpop": 1, "xread": 2, "xreadgroup": 2}
# The options that may come before a key or STREAMS, and how many words follow each.
_OPTIONS: Final = {b"COUNT": 1, b"LIMIT": 2, b"GROUP": 2, b"BY": 1, b"GET": 1, b"CLAIM": 1}

_REASONS: Final = {
    "it blocks": "BLMOVE BLMPOP BLPOP BRPOP BRPOPLPUSH BZMPOP BZPOPMAX BZPOPMIN WAIT WAITAOF",
    "it is part of pub/sub": """PSUBSCRIBE PUBLISH PUBSUB PUNSUBSCRIBE SPUBLISH SSUBSCRIBE SUBSCRIBE
        SUNSUBSCRIBE UNSUBSCRIBE""",
    "connections to nodes are shared; use a script": "WATCH",
    "it would need every node's keys": "DBSIZE KEYS RANDOMKEY SCAN",
    "it is for administration, so send it to a node": """ACL BGREWRITEAOF BGSAVE CLUSTER CONFIG
        DEBUG FAILOVER FUNCTION LASTSAVE LATENCY MIGRATE MODULE MONITOR MOVE PSYNC READONLY
        READWRITE REPLCONF REPLICAOF ROLE SAVE SHUTDOWN SLAVEOF SLOWLOG SWAPDB SYNC""",
}
_WHY_NOT: Final = {name.encode(): why for why, names in _REASONS.items() for name in names.split()}


class Spec:
    def __init__(self, entry: str, keys: Keys, writes: bool) -> None:
        name, arity = entry.split(":")
        self.name, self.arity, self.keys, self.writes = name.lower(), int(arity), keys, writes
        self.first, self.last, self.step = _RANGES.get(keys, (0, 0, 0))
        self.is_local = keys is Keys.NONE
        self.has_one_key = keys is Keys.FIRST
        self.splits = self.name in _SPLIT
        self.deletes = self.name in ("del", "unlink")
        self.sets = self.name in ("set", "setex", "psetex", "mset")
        self.looks_up = self.name in ("get", "mget")
        self.is_script = keys is Keys.SCRIPT
        self.naming_depth = 8 if self.is_script else _NAMING.get(self.name, 0)


SPECS: Final = [
    Spec(entry, keys, table is _WRITES)
    for table in (_READS, _WRITES)
    for keys, entries in table.items()
    for entry in entries.split()
]
_BY_NAME: Final = {n.encode(): spec for spec in SPECS for n in (spec.name, spec.name.upper())}
_HAVE_SUBCOMMANDS: Final = {name.partition(b"|")[0] for name in _BY_NAME if b"|" in name}


def spec_of(words: list[bytes]) -> Spec:
    """Raise Refusal unless the command is in the table, and has the right number of words."""
    spec = _BY_NAME.get(words[0])
    if spec is None or spec.first == 2:
        spec = _look_closer(words)
    count = len(words)
    if (count != spec.arity and not 0 < -spec.arity <= count) or (spec.step == 2 and not count % 2):
        raise wrong_arity(spec.name)
    return spec


def _look_closer(words: list[bytes]) -> Spec:
    name = words[0].upper()
    if name in _HAVE_SUBCOMMANDS:
        if spec := _BY_NAME.get(b"|".join(words[:2]).upper()):
            return spec
        raise unsupported(b" ".join(words[:2]), "it names no key")
    if name in _WHY_NOT:
        raise unsupported(name, _WHY_NOT[name])
    if name not in _BY_NAME or b"|" in name:
        raise Refusal(f"ERR unknown command {quoted(words[0])}")
    return _BY_NAME[name]


def wrong_arity(name: str) -> Refusal:
    return Refusal(f"ERR wrong number of arguments for '{name}' command")


def unsupported(name: bytes, why: str) -> Refusal:
    return Refusal(f"ERR {quoted(name.upper())} is not supported by ringproxy: {why}")


def key_positions(spec: Spec, words: list[bytes]) -> list[int]:
    """Raise Refusal if the command would block, or use a key that it does not name."""
    keys = spec.keys
    last = spec.last if spec.last >= 0 else len(words) + spec.last
    positions = list(range(spec.first, last + 1, spec.step)) if spec.first else []
    if keys is Keys.COUNTED:
        return _counted(words, 1)
    if keys is Keys.SCRIPT or keys is Keys.STORED:
        return positions + _counted(words, 2)
    if keys is Keys.OPTIONS:
        return positions + _in_options(words, -spec.arity)
    if keys is Keys.STREAMS:
        return _in_options(words, 1)
    if spec.name == "copy" and b"DB" in [_option(word) for word in words[3:]]:
        raise unsupported(b"COPY with DB", "a pool has one database")
    return positions


def _counted(words: list[bytes], at: int) -> list[int]:
    if not (words[at].isdigit() and len(words[at]) < 10 and int(words[at]) < len(words) - at):
        raise Refusal("ERR the number of keys must be a number, and no more than the arguments")
    if not int(words[at]):
        raise unsupported(words[0] + b" with no keys", "a key chooses the node")
    return list(range(at + 1, at + 1 + int(words[at])))


def _option(word: bytes) -> bytes:
    """Redis reads one only as far as a NUL."""
    return word.partition(b"\0")[0].upper()


def _in_options(words: list[bytes], at: int) -> list[int]:
    positions, has_streams = [], at == 1
    while at < len(words) - 1:
        option, argument = _option(words[at]), words[at + 1]
        if has_streams and option == b"STREAMS" and (len(words) - at) % 2:
            return list(range(at + 1, at + 1 + (len(words) - at) // 2))
        if has_streams and option == b"BLOCK":
            raise unsupported(words[0] + b" with BLOCK", "it blocks")
        if has_streams and option not in (b"COUNT", b"GROUP", b"NOACK", b"CLAIM"):
            break
        if option in (b"BY", b"GET") and b"*" in argument:
            raise unsupported(words[0] + b" with a pattern", "its keys may be on any node")
        if option in (b"STORE", b"STOREDIST"):
            at += 1
            positions.append(at)
        at += 1 + _OPTIONS.get(option, 0)
    if has_streams:
        raise Refusal("ERR syntax error: STREAMS must be followed by keys, and an ID for each")
    return positions


def overwrites(spec: Spec, words: list[bytes]) -> bool:
    """Whether the command stores values, whatever its keys have held."""
    if not spec.sets or len(words) == 3 or spec.splits:
        return spec.sets
    is_timed = len(words) == 5 and words[3].upper() in (b"EX", b"PX", b"EXAT", b"PXAT")
    lifetime = words[2] if spec.arity == 4 else words[4] if is_timed else b""
    return lifetime.isdigit() and lifetime[0] != ZERO and len(lifetime) < 16

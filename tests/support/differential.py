"""The same random commands for one real server and for a pool, whose replies must be the same."""

import re
from base64 import b64encode

from tests.support.native import Talk, resp

VALUES = ["", "7", "41", "-3", "text", "a\r\nEND\r\n", "$1\r\nx", "x" * 5000]

# Hashes and sets get only small numbers, so that every server lists them in the same order.
# K is any key, and T one with the same tag as the command's other Ts. V is a value, and N a number.
REDIS = """GET K|GET K|GET K|SET K V|SET K V NX|SET K V XX GET|SET K V EX 9000|SET K V KEEPTTL
    |SETEX K 9000 V|GETSET K V|GETDEL K|GETEX K PERSIST|APPEND K V|STRLEN K|GETRANGE K 0 N|INCR K
    |SETNX K V|DECRBY K N|INCRBYFLOAT K 0.5|SETBIT K N 1|BITCOUNT K|TYPE K|EXISTS K|PERSIST K
    |EXPIRE K 9000
    |DEL K|DEL K K K|UNLINK K K|EXISTS K K K K|TOUCH K K|MGET K|MGET K K K K K|MGET T T|MSET K V
    |MSET K V K V K V|MSETNX T V T V|HSET K N N|HGETALL K|HINCRBY K N 2|HDEL K N|HMGET K N N
    |RPUSH K N V|LPOP K|LRANGE K 0 -1|LLEN K|LMOVE T T LEFT RIGHT|LMPOP 2 T T LEFT|SADD K N N
    |SMEMBERS K|SREM K N|SISMEMBER K N|SINTERSTORE T T T|SMOVE T T N|ZADD K N N|ZINCRBY K 1.5 N
    |ZRANGE K 0 -1 WITHSCORES|ZSCORE K N|ZPOPMIN K|ZMPOP 2 T T MAX|ZUNIONSTORE T 2 T T|ZDIFF 2 T T
    |XADD K 1-* f V|XRANGE K - +|XREAD COUNT 2 STREAMS T T 0 0|XGROUP CREATE K g 0
    |XREADGROUP GROUP g c STREAMS K >|PFADD K N|GEOADD K 13 38 N|RENAME T T|COPY T T
    |SORT T LIMIT 0 5 ALPHA STORE T|BITOP OR T T T|SET K|INCR K K|SET K V EX V|PING|ECHO V
    |EVAL return{KEYS[1],redis.call('INCRBY',KEYS[2],ARGV[1])} 2 T T N
    |MULTI;INCR T;PING;MGET T T;HGETALL T;DEL T T;EXEC|MULTI;SET T V;DISCARD|MULTI;GET T;EXEC
    |MULTI;MSET K V K V;EXPIRE K 9000;MGET K K K;EXEC|MULTI;SET K V;GET;EXEC|EXEC"""

# No number shrinks, since memcached then pads it with spaces or not, as its threads happen to run.
# B is a key in base64. L is the length of the value that follows the line.
MEMCACHED = """get K|get K|get K K K K K|gets K|gets K K K|gat 9000 K K|gats 0 K|set K N 0 L
    |set K 4294967295 9000 L|set K 0 -1 L|set K 0 0 L noreply|add K N 0 L|add K 0 0 L noreply
    |replace K N 0 L|append K 0 0 L|prepend K 0 0 L noreply|cas K 0 0 L 0|delete K|delete K 0
    |delete K noreply|incr K N|decr K 0|incr K 1 noreply|touch K 9000|touch K -1|incr K x|nonsense
    |touch K x|get|verbosity 0|mg K v|mg K s f v q|mg K c v|mg B b v f|mg K T9000 v|mg K|ms K L
    |ms K L F7 T0 k Oab|ms B L b k|ms K L ME c|ms K L MA q|ms K L MR|ms K L C1 q|md K|md K q k Oab
    |ma K v|ma K N0 J5 D2 v k|ma K MD D0|mg K v v|mg K Y"""


class Commands:
    def __init__(self, backend, chance, tags=150):
        self.is_redis, self.chance, self.tags = backend == "redis", chance, tags
        self._templates = (REDIS if self.is_redis else MEMCACHED).split("|")

    def some(self, count):
        """They have few tags, so that a pipeline has many commands for one key."""
        tags = [self.chance.randrange(self.tags) for _ in range(1 + count // 5)]
        return [self._fill(each, tags) for each in self.chance.choices(self._templates, k=count)]

    def _key(self, tag, number):
        return f"k:{{{tag}}}:{number}"

    def _fill(self, template, tags):
        chance = self.chance
        tag, value = chance.choice(tags), chance.choice(VALUES)
        makers = {
            "K": lambda: self._key(chance.choice(tags), chance.randrange(3)),
            "T": lambda: self._key(tag, chance.randrange(3)),
            "B": lambda: b64encode(f"a key\r\n{tag}".encode()).decode(),
            "V": lambda: chance.choice(VALUES),
            "N": lambda: str(chance.randrange(5)),
            "L": lambda: str(len(value)),
        }
        lines = [
            [makers[w]() if w in makers else w for w in c.split()] for c in template.split(";")
        ]
        if self.is_redis:
            return resp(*lines)
        return (" ".join(lines[0]) + "\r\n" + (f"{value}\r\n" if " L" in template else "")).encode()


class Differential(Commands):
    """Call `step` again and again. It raises AssertionError at the first difference."""

    def __init__(self, server, proxy, chance):
        super().__init__(server.backend, chance)
        self.pair, self.count = (Talk(server.port, server.backend), proxy.talk()), 0

    def step(self):
        if self.chance.random() < 0.1:
            return self._switch_protocol() if self.is_redis else self._compare_and_swap()
        commands = self.some(self.chance.choice([1, 1, 5, 40]))
        self.count += len(commands)
        self._compare(b"".join(commands))

    def through(self, proxy, change):
        """Make a change, and go on until its keys have moved. Return how many commands ran."""
        before = self.count
        change()
        while proxy.call("GET", "/nodes")["transition"]:
            for _ in range(10):
                self.step()
        return self.count - before

    def compare_everything(self):
        keys = [self._key(tag, n) for tag in range(self.tags) for n in range(3)]
        reads = ("GET", "HGETALL", "SMEMBERS", "XLEN", "ZCARD", "LLEN", "PERSIST")
        if self.is_redis:
            self._compare(resp(*([verb, key] for key in keys for verb in reads)))
        else:
            self._compare(f"get {' '.join(keys)}\r\n".encode())

    def close(self):
        for talk in self.pair:
            talk.sock.close()

    def _compare(self, request):
        real, ours = (talk.say(request) for talk in self.pair)
        if not self.is_redis:
            token = rb"(?m)^((?:VALUE \S+ \d+ \d+ |(?:VA \d+|HD) c))[1-9]\d*"
            real, ours = (re.sub(token, rb"\1TOKEN", said) for said in (real, ours))
        assert real == ours, _first_difference(request, real, ours)

    def _switch_protocol(self):
        version = self.chance.choice([2, 3])
        for talk in self.pair:
            assert b"proto\r\n:%d" % version in talk.ask(f"HELLO {version}")

    def _compare_and_swap(self):
        """A token works once. One from before its key moved does not, so it is got again."""
        key = self._key(self.chance.randrange(self.tags), 0).encode()
        for talk in self.pair:
            talk.say(b"add %b 0 0 1\r\n1\r\n" % key)
            for _ in range(3):
                token = talk.say(b"gets %b\r\n" % key).split()[4]
                swaps = talk.say(2 * (b"cas %b 3 0 1 %b\r\n5\r\n" % (key, token)))
                if swaps != b"EXISTS\r\nEXISTS\r\n":
                    break
            assert swaps == b"STORED\r\nEXISTS\r\n"


def _first_difference(request, real, ours):
    at = next((n for n, (a, b) in enumerate(zip(real, ours, strict=False)) if a != b), len(ours))
    window = slice(max(0, at - 100), at + 150)
    return f"real {real[window]}\nours {ours[window]}\nafter {request.replace(b'x' * 5000, b'X')}"

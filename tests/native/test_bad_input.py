import random
import ssl

import hiredis

from proxy.protocols.memcached.requests import TOO_LARGE
from proxy.protocols.resp.commands import SPECS, Refusal, key_positions, spec_of
from tests.support.certificates import issue
from tests.support.fuzz_native import try_listener
from tests.support.native import NativePool, NativeProxy, Talk, resp
from tests.support.processes import wait_until
from tests.support.stores import Memcached, Redis

BIG = b"v" * 5001
# After each of these the connection goes on.
REFUSED = {
    Memcached: {
        b"get " + b"k" * 241: b"CLIENT_ERROR the key is too long",
        b"mg AHJpbmdwcm94eS1zdGFtcA== b v": b"CLIENT_ERROR the key is the proxy's own",
        b"set a\0b 0 0 1\r\nx": b"CLIENT_ERROR this command cannot",
        b"set k 0 0 5001\r\n" + BIG: b"SERVER_ERROR object too large for cache\r\n",
        b"set k x 0 11\r\ndelete kept": b"CLIENT_ERROR bad command line format\r\n",
        b"ms k 11 E5\r\ndelete kept": b"CLIENT_ERROR invalid flag\r\n",
        b"mg DQp4 b N30 k": b"HD kDQp4 b W\r\n",
        b"set j 0 0 1\r\nx\r\nms j 5001\r\n%b\r\nget j" % BIG: b"STORED\r\n%bEND\r\n" % TOO_LARGE,
        b"flush_all": b"CLIENT_ERROR flush_all needs store.allow_flush\r\n",
        b"lru_crawler metadump all": b"ERROR\r\n",
        b"shutdown": b"ERROR\r\n",
    },
    Redis: {
        resp([b"GET", b"k" * 4090]): b"-ERR the key is too long",
        resp([b"GET", b"\0ringproxy-stamp"]): b"-ERR the key is the proxy's own",
        resp([b"SET", b"k", BIG, b"EX", b"5"]): b"-ERR the command is too large",
        resp([b"NO\r\nSUCH"]): b"-ERR unknown command 'NO  SUCH'\r\n",
        b"SELECT 1": b"-ERR DB index is out of range",
        b"XREAD BLOCK 0 STREAMS k 0": b"-ERR 'XREAD WITH BLOCK' is not supported",
        b"SORT k GET *": b"-ERR 'SORT WITH A PATTERN' is not supported",
        resp([b"SORT", b"k", b"GET\0", b"*"]): b"-ERR 'SORT WITH A PATTERN' is not supported",
        resp([b"XGROUP", b"CREATE", b"a\nb", b"g", b"0", b"MKSTREAM"])
        + resp([b"XPENDING", b"a\nb", b"no"]): b"+OK\r\n-NOGROUP No such key 'a b' or",
        b"EVAL 'return {ok=KEYS[1]}' 1 k": b"+k\r\n",
        resp([b"EXISTS", *[b"k"] * 250_001]): b"-ERR a command can have at most 250,000 keys",
        b"COPY {k}1 {k}2 DB 1": b"-ERR 'COPY WITH DB' is not supported",
        b"EVAL 'return 1' 0": b"-ERR 'EVAL WITH NO KEYS' is not supported",
        b"CLIENT REPLY OFF": b"-ERR 'CLIENT REPLY' is not supported",
        b"XREADGROUP GROUP g c STREAMS k >": b"-NOGROUP No such key 'k' or",
        b"SUNION a b c d e f g h": b"-CROSSSLOT",
        b"MULTI\r\nMSET a 1 b 1 c 1 d 1 e 1\r\nEXEC": b"+OK\r\n+QUEUED\r\n-CROSSSLOT",
        b"MULTI\r\nDEL kept\r\nHELLO 3\r\nEXEC": b"+OK\r\n+QUEUED\r\n-ERR 'HELLO IN A TRANSACTION'",
    },
}
FATAL = {
    Memcached: {
        b"set k 0 0 1\r\nxxx\r\ndelete kept\r\n": b"bad data chunk",
        b"POST / HTTP/1.1\r\nHost: a\r\n\r\ndelete kept\r\n": b"not HTTP",
        b"\x80\x00" + bytes(22): b"binary protocol",
        b"get " + b"k " * (5 << 20): b"line too long",
        b"get " + b"k " * 300_000 + b"\r\n": b"at most 250,000 keys",
    },
    Redis: {
        b"*1\r\n$1\r\nxx\r\nDEL kept\r\n": b"longer than its length",
        b"POST / HTTP/1.1\r\nHost: a\r\n\r\nDEL kept\r\n": b"not HTTP",
        b"*9999999\r\n": b"invalid multibulk length",
        b"*1\r\n$" + b"9" * 30: b"invalid bulk length",
        b"x" * 70_000: b"too big inline request",
    },
}


def test_bad_input_gets_the_protocols_error_and_disturbs_nobody(start_pool, kind):
    proxy = start_pool("abc", store={"max_value_bytes": 5000}).proxy
    for key in ("/kept", "/k") if kind is Memcached else ("/kept",):
        proxy.request("PUT", key, body=b"from HTTP")
    with proxy.talk() as bystander:
        for command, reply in REFUSED[kind].items():
            assert bystander.say(command + b"\r\n").startswith(reply), command
        for command, words in FATAL[kind].items():
            with proxy.talk() as talk:
                said = talk.last_words(command)
            assert words in said and said.count(b"\n") == 1, command[:50]
        assert b"from HTTP" in bystander.say(b"get kept\r\n") and proxy.get("/k").status == 404
        chance = random.Random(1)
        assert 30 < sum(try_listener(chance, proxy, bystander) for _ in range(300)) < 270
    assert proxy.metric("upstream_errors_total") == 0


def test_what_a_client_holds_is_bounded_and_a_whole_pipeline_may_be_sent_before_any_read(
    start_pool, kind
):
    proxy, value = start_pool("ab").proxy, b"v" * 900_000
    proxy.request("PUT", "/big", body=value)
    (worker,) = proxy.workers()
    before = worker.memory_info().rss
    with proxy.talk() as greedy, proxy.talk() as talk:
        greedy.sock.sendall(b"get big\r\n" * 100_000)
        wait_until(lambda: proxy.metric("commands_total") >= 16)
        assert talk.say(b"get big\r\n" * 40).count(value) == 40
        assert proxy.metric("commands_total", command="get") < 140
        assert worker.memory_info().rss - before < 150 << 20
        write = b"set k 0 0 20000\r\n%b\r\n" % value[:20_000]
        write = resp([b"SET", b"k", value[:20_000]]) if kind is Redis else write
        assert talk.say((write + b"get k\r\n") * 1200).count(value[:20_000]) == 1200


def test_replies_to_writes_are_bounded_and_strangers_and_idle_transactions_hold_nothing(run):
    settings = {"listener": {"password": "sesame"}, "downstream": {"body_timeout": 1}}
    proxy, value = NativePool(run, Redis, "a", **settings).proxy, b"v" * (8 << 20)
    with proxy.talk() as stranger, proxy.talk() as idle, proxy.talk() as greedy:
        assert stranger.last_words(b"PING\r\n" * 1000).endswith(b"commands without a login\r\n")
        idle.ask("AUTH sesame", [b"SET", b"big", value])
        greedy.ask("AUTH sesame", *["GET small"] * 300)
        replies = greedy.ask(*["GETEX big"] * 40)
        assert 16 <= replies.count(b"$8388608") == 40 - replies.count(b"no room for its reply") < 40
        said = idle.last_words(resp("MULTI", [b"SET", b"k", value]))
        assert said.endswith(b"has stopped sending\r\n")


def test_a_node_that_would_refuse_a_transaction_is_kept_out(run):
    store = run(Redis(["--user", "default", "on", "nopass", "~*", "+@all", "-multi"]))
    proxy = run(NativeProxy({"a": store.address}, backend="redis"))
    assert "needs the command MULTI" in proxy.nodes()["a"]["reason"]


def test_memcached_takes_a_password_over_tls_and_runs_what_came_before_a_close(run, tmp_path):
    tls, ca_file = issue(tmp_path, "localhost")
    proxy = NativePool(run, Memcached, "ab", listener={"password": "open sesame", "tls": tls}).proxy
    with proxy.talk() as talk:
        context = ssl.create_default_context(cafile=ca_file)
        talk.sock = context.wrap_socket(talk.sock, server_hostname="localhost")
        said = talk.say(
            b"get k\r\nset x 0 0 3\r\nu x\r\nset x 0 0 13\r\nu open sesame\r\nget x\r\n"
        )
        assert said.split(b"\r\n")[:4] == [
            *(b"CLIENT_ERROR unauthenticated", b"CLIENT_ERROR authentication failure"),
            *(b"STORED", b"END"),
        ]
        talk.sock.sendall(b"set n 0 0 1 noreply\r\n0\r\n" + b"incr n 1 noreply\r\n" * 5000)
        talk.sock.unwrap()
    wait_until(lambda: proxy.get("/n").body == b"5000")


def test_the_table_of_commands_agrees_with_redis(run):
    with Talk(run(Redis()).port, "redis") as talk:

        def ask(*words):
            (reader := hiredis.Reader()).feed(talk.ask(words))
            return reader.gets()

        real = {row[0].decode(): row for top in ask("COMMAND") for row in [top, *top[9]]}
        for spec in (spec for spec in SPECS if spec.name in real and not spec.is_local):
            _, arity, flags, *places = real[spec.name][:6]
            assert spec.arity in (arity, -arity if spec.name.endswith("rank") else arity)  # 7.2
            assert [spec.first, spec.last, spec.step] == places, spec.name
            assert spec.writes != (b"readonly" in flags or spec.name.endswith("_ro")), spec.name
        for name, row in real.items():
            if row[8] and b"blocking" not in row[2]:  # It has keys.
                try:
                    spec_of(
                        [*name.encode().split(b"|"), *[b"1"] * (abs(row[1]) - 1 - ("|" in name))]
                    )
                except Refusal as refusal:
                    assert "not supported" in str(refusal) or name in ("pfdebug", "restore-asking")
        for line in [
            *("EVAL s 2 a b c", "LMPOP 2 a b LEFT", "ZUNIONSTORE d 2 a b WEIGHTS 1 2"),
            *("SORT a LIMIT 0 1 BY store STORE b", "GEORADIUS a 0 0 1 m COUNT 1 STOREDIST b"),
            *("XREADGROUP GROUP streams c COUNT 1 STREAMS a b 0 0", "OBJECT ENCODING a"),
        ]:
            words = line.encode().split()
            ours = [words[at] for at in key_positions(spec_of(words), words)]
            assert ours == ask("COMMAND", "GETKEYS", *words), line

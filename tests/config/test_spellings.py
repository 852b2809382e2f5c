"""Settings as people type them: each is understood, or gets an error that gives the fix."""

import pytest

from config.loading import ConfigError, load_settings

TWO = "nodes: [{name: a, address: 'h:1'}, {name: b, address: 'h:2'}]"


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("health: {interval: 5s, timeout: 500ms}", "health: {interval: 5, timeout: 0.5}"),
        ("shutdown: {delay: 1m30s, timeout: 1H 5 s}", "shutdown: {delay: 90, timeout: 3605}"),
        ("health: {interval: 1e-1}", "health: {interval: 0.1}"),
        (
            "backend: Redis\nstore: {max_value_bytes: 16MB}",
            "backend: redis\nstore: {max_value_bytes: 16000000}",
        ),
        (
            "backend: redis\nstore: {max_value_bytes: 2 mib}",
            "backend: redis\nstore: {max_value_bytes: 2097152}",
        ),
        ("workers: AUTO\nring: {placement: Default, key_hash: MD5}", ""),
        ('key: "{Host}{URI}{Cookie:Id}"', 'key: "{host}{uri}{cookie:Id}"'),
        ("workers: 2\t# two\n\t\n\t# more\nlisten:\th:1\t", "workers: 2\nlisten: h:1"),
        ("nodes:\t# ours\n- a=h:1\t# one\n- 'b=h:2'\t\t# two", TWO),
        ("nodes: a=h:1,b=h:2", TWO),
        ("nodes:\n- a = h:1, b=h:2,", TWO),
        ("access_log: STDOUT", "access_log: stdout"),
        ("access_log: '-'", "access_log: stdout"),
        *[(f"access_log: {no}\nnode_header: {no}", "") for no in ("off", "None", "no", "FALSE")],
        ("upstream: {host: off}\nring: {balance_factor: none}\nhandoff: {listen: off}", ""),
        ("purge: {allow: localhost}", "purge: {allow: [127.0.0.1, '::1']}"),
        ("trusted_proxies: 127.0.0.1, 127.0.0.2", "trusted_proxies: [127.0.0.1, 127.0.0.2]"),
        ("purge: {ok: '200-202, 404'}", "purge: {ok: [200, 201, 202, 404]}"),
        ("purge: {ok: 2XX}", "purge: {ok: 200-299}"),
        ("state: {etcd: {endpoints: 'e,f:1'}}", "state: {etcd: {endpoints: ['e:2379', 'f:1']}}"),
        (
            "backend: redis\nnodes: ['redis://h', 'a=REDIS://h:1/0', 'rediss://s', k, '[::1]']",
            "backend: redis\nnodes: ['h:6379', 'a=h:1', 'https://s:6379', 'k:6379', '[::1]:6379']",
        ),
        (
            "backend: memcached\nnodes: ['memcached://h:1', {address: k}]",
            "backend: memcached\nnodes: ['h:1', 'k:11211']",
        ),
        ("backend: redis\ndiscovery: {dns: h}", "backend: redis\ndiscovery: {dns: 'h:6379'}"),
    ],
)
def test_other_spellings_mean_the_same(load, typed, plain):
    assert load(typed) == load(plain)


def test_flags_and_variables_take_lists_with_commas(load, monkeypatch):
    expected = load(TWO + "\npurge: {allow: [127.0.0.1, 127.0.0.2]}")
    monkeypatch.setenv("RINGPROXY_PURGE__ALLOW", "127.0.0.1,127.0.0.2")
    assert load("", nodes=["a=h:1,b=h:2"]) == expected
    monkeypatch.setenv("RINGPROXY_NODES", "a=h:1, b=h:2")
    assert load("") == expected


def test_words_for_streams_are_not_files(load, tmp_path):
    assert load("access_log: Stderr").access_log == "stderr"
    assert load("access_log: ./stderr").access_log == tmp_path / "stderr"


def test_a_doubled_dollar_sign_gives_the_text_itself(load):
    settings = load("backend: redis\nstore: {key_prefix: '$${X}:$1'}")
    assert settings.store.key_prefix == "${X}:$1"
    assert load("key: $${host}").key == ("${host}",)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("nodes:\n- a=h:1\n  b=h:2", "nodes[0]: several nodes have run together"),
        ("nodes:\n- h:1\n  b=h:2", "several nodes have run together"),
        ("nodes: a=h:1;b=h:2", "several nodes have run together"),
        ("backend: redis\nnodes:\n- a=h:1\n  b=k", "several nodes have run together"),
        ("nodes:\n- h:1\n  h:2", "is not an address"),
        ("backend: redis\nnodes: " + "h," * 257, "at most 256 stores, not 257"),
        ("nodes: [h]", "write host:port"),
        ("nodes: ','", "is not an address"),
        ("nodes: ['redis://h']", "needs `backend: redis`, but the backend is http"),
        ("backend: redis\nnodes: ['memcached://h']", "needs `backend: memcached`"),
        ("backend: redis\nnodes: ['redis://h/2']", "store.database is 0"),
        ("access_log: true", "access_log: is not a switch; write a file's path, stdout or"),
        ("access_log: syslog:server=h", "cannot go to syslog"),
        ("node_header: true", "such as X-Ring-Node"),
        ("admin: {token: off}", "admin.token: is not a switch"),
        ("ring: {balance_factor: 125}", "write 1.25"),
        ("state:\n  path: ${X}/a.db", "state.path: ${X} is not expanded"),
        ("access_log: $HOME/log", "$HOME is not expanded"),
        ("backend: redis\nstore: {key_prefix: '${X}:'}", "For the text itself, write $${X}"),
        ("state: {etcd: {prefix: /$(POOL)}}", "$(POOL) is not expanded"),
        ("state: {path: ~nobody-here/a.db}", "there is no home directory"),
        ("key: $request_uri", "write {uri}"),
        ("key: ${host}{uri}", "write {host}"),
        ("key: '{host}$http_x_user_id'", "write {header:x-user-id}"),
        ("key: '{path}$arg_user_id'", "write {query:user_id}"),
        ("health: {interval: 1m30}", "such as 500ms or 1m30s"),
        ("health: {interval: -5s}", "must be greater than 0"),
        ("backend: redis\nstore: {max_value_bytes: 16 bags}", "must be a size"),
        *[
            (f"backend: redis\nstore:\n  max_value_bytes: {size}", "must be a size")
            for size in ("1,048,576", "16*1024*1024", "1,5MB", "16MiB * 2")
        ],
        ("health: {interval: 5mm}", "such as 500ms or 1m30s"),
        ("backend: redis\nnodes: h:1,password=S3cret", "nodes[0]: an address takes no options"),
        ("backend: redis\nnodes:\n- h\n  b=k", "several nodes have run together"),
        ("query: {ignore: utm_.*}", "as in utm_*"),
        ("purge: {methods: none}", "write [] for none"),
        pytest.param("purge:\n  ok: " + "2xx," * 20_001, "over 20,000 values", id="commas"),
        pytest.param(
            f"purge:\n  ok: [&a '{'2xx,' * 10_000}', {'*a,' * 5000}]", "over 20,000", id="aliases"
        ),
        ("purge: {ok: 204-200}", "must be a status from 200 to 599"),
        ("purge: {allow: example.test}", "must be an IP address, a network"),
    ],
)
def test_what_would_be_misread_is_an_error_that_gives_the_fix(load, typed, message):
    with pytest.raises(ConfigError) as caught:
        load(typed)
    assert message in str(caught.value)


@pytest.mark.parametrize("backend", ["memcached", "redis"])
@pytest.mark.parametrize(
    "setting",
    ["attempts: 3", "failover: true", "max_connections: 8", "queue_timeout: 2", "idle_timeout: 9"],
)
def test_a_setting_that_a_store_would_ignore_is_an_error(load, backend, setting):
    name = setting.partition(":")[0]
    with pytest.raises(ConfigError, match=f"upstream.{name}: does not apply to the {backend}"):
        load(f"backend: {backend}\nupstream: {{{setting}}}")


def test_a_variable_is_not_expanded_in_a_variable_either(monkeypatch):
    monkeypatch.setenv("RINGPROXY_STATE__PATH", "${X}/a.db")
    with pytest.raises(ConfigError, match=r"environment: state\.path: \$\{X\} is not expanded"):
        load_settings()

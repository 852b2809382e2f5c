import codecs
import json

import pytest

from config.address import parse_address
from config.loading import ConfigError, environment_warnings, load_settings

CLEAN = """\
listen: 127.0.0.1:9000
workers: 2
nodes:
  - name: a
    address: 127.0.0.1:6081
    weight: 1.5
"""


def test_the_defaults_are_safe():
    settings = load_settings()
    assert (str(settings.listen), str(settings.admin.listen)) == (
        "127.0.0.1:8080",
        "127.0.0.1:8081",
    )
    assert (settings.nodes, settings.key, settings.trusted_proxies) == ((), ("{uri}",), ())


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(": 2", ': "2"').replace("1.5", "'1.5'"),
        "---\n# ours\n" + CLEAN + "admin:\n  # token: x\nhealth:\n\n",
        json.dumps(
            {
                "listen": "127.0.0.1:9000",
                "workers": 2,
                "nodes": [{"name": "a", "address": "127.0.0.1:6081", "weight": 1.5}],
            },
            indent="\t",
        ),
    ],
    ids=["bom", "crlf", "utf-16", "quoted numbers", "empty sections", "json with tabs"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, content):
    assert load(content) == load(CLEAN)


def test_names_that_look_like_numbers_or_booleans_stay_as_typed(load):
    names = ["01", "1.10", "no", "true", "1e3", "2027-01-04"]
    lines = [f"- {{name: {name}, address: 127.0.0.1:{n + 1}}}" for n, name in enumerate(names)]
    assert [node.name for node in load("\n".join(["nodes:", *lines])).nodes] == names


def test_a_node_may_be_one_string_and_is_named_after_its_address(load):
    nodes = load("nodes: [Cache:6081, 'b=[::1]:80', 'https://cache/']").nodes
    assert [node.name for node in nodes] == ["Cache:6081", "b", "cache:443"]


def test_flags_beat_the_environment_which_beats_the_file(load, monkeypatch):
    monkeypatch.setenv("RINGPROXY_WORKERS", "3")
    monkeypatch.setenv("RINGPROXY_LISTEN", "[::1]:9001")
    monkeypatch.setenv("RINGPROXY_ADMIN__TOKEN", "012345")
    settings = load(CLEAN + "admin: {listen: 127.0.0.1:9002}", workers=4)
    assert (settings.workers, str(settings.listen)) == (4, "[::1]:9001")
    assert settings.admin.token.get_secret_value() == "012345"
    assert settings.admin.listen.port == 9002


def test_the_environment_takes_lists_as_json_and_templates_as_they_are(monkeypatch):
    monkeypatch.setenv("RINGPROXY_NODES", '["a=127.0.0.1:1", {"address": "127.0.0.1:2"}]')
    monkeypatch.setenv("RINGPROXY_KEY", "{host}{path}")
    monkeypatch.setenv("RINGPROXY_TRUSTED_PROXIES", "127.0.0.0/8")
    monkeypatch.setenv("RINGPROXY_SERVICE_PORT", "8080")  # as Kubernetes sets for a service
    settings = load_settings()
    assert [node.name for node in settings.nodes] == ["a", "127.0.0.1:2"]
    assert (settings.key, str(settings.trusted_proxies[0])) == (("{host}{path}",), "127.0.0.0/8")


def test_a_relative_path_is_relative_to_the_file(load, tmp_path):
    assert load("").state.path == tmp_path / "ringproxy.db"
    assert load("state: {path: var/x.db}").state.path == tmp_path / "var/x.db"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lisen: a:1", "lisen: unknown key"),
        ("health: {intervall: 1}", "health.intervall: unknown key"),
        ("workers: 1\nworkers: 2", 'line 2: found duplicate key "workers"'),
        ("nodes:\n\t- a:1", "line 2: YAML does not allow a tab"),
        ("health.interval: 1", "write a.b as"),
        ("workers: 1\n---\nworkers: 2", "line 2: a second YAML document begins here"),
        ("nodes: [127.0.0.1:1 weight=2]", "write {address: HOST:PORT, weight: N}"),
        ("purge: {allow: [127.0.0.1/8]}", "has host bits set; write 127.0.0.0/8"),
        ("- a", "must hold `key: value` lines"),
        (b"key: \xe9", "not YAML in UTF-8"),
        ("listen: 8080", "listen: '8080' is not an address"),
        ("listen: a:99999", "must be from 1 to 65535"),
        ("listen: 127.0.0.1:8081", "listen and admin.listen are both"),
        ("key: {uri}", "key: put the template in quotes"),
        ('key: "{url}"', "'{url}' is not a field"),
        ('key: "{segment:0}"', "with N from 1"),
        ('key: "{uri"', "unmatched brace"),
        ('key: "request_uri"', "every request the same key"),
        ("health: {timeout: 2 ticks}", "health.timeout: must be a valid number"),
        ("node_header: Content-Length", "node_header: must be a field name"),
        ("nodes: [{name: a}]", "nodes[0].address: is required"),
        ("nodes: [a=h:1, a=h:2]", "already a node with the name 'a'"),
        ("nodes: [a=h:1, b=http://H:1]", "'a' already has the address h:1"),
        ("nodes: [{address: h:1, weight: 0}]", "nodes[0].weight: must be greater than 0"),
        ("nodes: [{address: h:1, weight: -1}]", "nodes[0].weight: must be greater than 0"),
        ("nodes: [{address: h:1, weight: inf}]", "nodes[0].weight: must be a finite number"),
        ("nodes: [{address: h:1, weight: .nan}]", "nodes[0].weight: must be a valid number"),
        ("nodes: [{address: h:1, weight: 10000}]", "scale the weights or vnodes down"),
        ('nodes: [{address: h:1, name: "a\\r\\nb"}]', "nodes[0].name: must be printable"),
    ],
)
def test_a_bad_file_gets_an_error_that_names_the_file_the_place_and_the_cause(
    load, content, message
):
    with pytest.raises(ConfigError) as caught:
        load(content)
    assert "ringproxy.yml: " in str(caught.value)
    assert message in str(caught.value)


def test_an_error_names_the_source_of_the_value(load, monkeypatch):
    monkeypatch.setenv("RINGPROXY_HEALTH__FALL", "0")
    with pytest.raises(ConfigError) as caught:
        load(CLEAN + "health: {rise: 0}", workers="many")
    sources = [line.split(": ")[0].rpartition("/")[2] for line in str(caught.value).splitlines()]
    assert sorted(sources) == ["command line", "environment", "ringproxy.yml"]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yml: No such file"):
        load_settings(tmp_path / "absent.yml")


@pytest.mark.parametrize(
    "text", ["", "h", "::1:80", "h:0", "ftp://h:1", "http://h:1/path", "u@h:1", "10.1:80", "[h]:1"]
)
def test_what_is_not_an_address_is_refused(text):
    with pytest.raises(ValueError, match=r"address|port"):
        parse_address(text)


def test_a_misspelled_variable_is_an_error(monkeypatch):
    monkeypatch.setenv("RINGPROXY_ADMIN_PORT", "tcp://127.0.0.1:8081")
    assert load_settings().admin.token is None
    monkeypatch.setenv("RINGPROXY_ADMIN_TOKEN", "hunter2")
    with pytest.raises(ConfigError, match="did you mean RINGPROXY_ADMIN__TOKEN"):
        load_settings()


def test_an_unknown_variable_gets_a_warning_unless_it_has_a_purpose(monkeypatch):
    kubernetes = ["PORT", "PORT_80_TCP_ADDR", "SERVICE_HOST", "ADMIN_SERVICE_HOST", "ADMIN_PORT"]
    for name in [*kubernetes, "CONFIG", "ADMIN__TOKEN", "TOKEN", "ETCD__ENDPOINTS"]:
        monkeypatch.setenv(f"RINGPROXY_{name}", "hunter2")
    load_settings()
    ignored = "is not a setting, and is ignored; did you mean"
    assert list(environment_warnings()) == [
        f"RINGPROXY_ETCD__ENDPOINTS {ignored} RINGPROXY_STATE__ETCD__ENDPOINTS?",
        f"RINGPROXY_TOKEN {ignored} RINGPROXY_ADMIN__TOKEN?",
    ]

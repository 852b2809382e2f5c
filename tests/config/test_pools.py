"""Pools, routes and listeners in the settings."""

import json
import re
import subprocess

import pytest

from config.fixed import fixed_changes, fixed_settings
from config.loading import ConfigError, validate_settings
from config.showing import show_settings
from tests.support.processes import REPOSITORY

SHOP = """
listeners:
  - {listen: "127.0.0.1:1", pool: pages, tls: [{cert: a, key: b}]}
routes:
  - {host: "*.CDN.test., img.test", path: /static/, pool: carts}
pools:
  pages: {nodes: a=h:1, key: "{host}{uri}"}
  carts: {backend: Redis, nodes: [redis://h], store: {password: hunter2}}
"""


def test_each_pool_is_read_in_its_own_terms_and_inherits_nothing(load):
    settings = load(SHOP + "health: {}")
    assert list(settings.all_pools) == ["pages", "carts"]
    assert settings.pools["carts"].nodes[0].address == "h:6379"
    assert settings.pools["carts"].key == ("{uri}",)
    assert settings.routes[0].host == ("*.cdn.test", "img.test")
    assert list(settings.addresses) == ["listeners[0].listen", "admin.listen"]
    assert list(settings.warnings()) == []


def test_a_pools_secret_may_come_from_the_environment(load, monkeypatch):
    monkeypatch.setenv("RINGPROXY_POOLS__CARTS__STORE__PASSWORD", "other")
    assert load(SHOP).pools["carts"].store.password.get_secret_value() == "other"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("routes: [{path: /a, pool: x}]", "routes[0].pool: there is no pool named 'x'"),
        ("listeners: [{listen: 'h:1', pool: x}]", "listeners[0].pool: there is no pool named 'x'"),
        ("listeners: [{listen: 'h:1'}, {listen: 'h:1'}]", "listeners[1].listen are both h:1"),
        ("listen: 127.0.0.1:1\nlisteners: [{listen: '[::]:1'}]", "are both on port 1"),
        ("pools: {a: {handoff: {listen: '127.0.0.1:8080'}}}", "and pools.a.handoff.listen"),
        ("listeners: [{listen: 'h:1', protocol: redis}]", "redis does not suit the pool default"),
        ("proxy_protocol: true", "proxy_protocol: list the balancers in trusted_proxies"),
        ("listeners: [{listen: 'h:1'}]\ntls: {cert: a, key: b}", "tls: is for `listen`"),
        ("tls: {cert: a}", "tls.key: is required"),
        ("routes: [{pool: default}]", "routes[0]: give a host, a path or both"),
        ("routes: [{host: 'http://a', pool: default}]", "routes[0].host[0]: must be a host name"),
        ("routes: [{path: /a/*, pool: default}]", "not a pattern"),
        ("pools: {../a: {}}", "pools.../a: must be a name"),
        ("pools: [a]", "pools: must be a mapping"),
        ("pools: {a: {listen: 'h:1'}}", "pools.a.listen: unknown key"),
        ("pools: {a: {backend: redis, key: '{path}'}}", "pools.a: key: does not apply"),
        ("pools: {a: {nodes: [oops]}}", "pools.a.nodes[0].address"),
        ("pools: {default: {}}\nnodes: h:1", "nodes: describes the pool default"),
        ("pools:\n a:\n  store:\n   password: #x", "pools.a.store.password: is empty"),
    ],
)
def test_an_error_names_what_is_wrong(load, content, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(content)


def test_what_can_hardly_be_meant_gets_a_warning(load):
    routes = "routes: [{host: '*.a', pool: x}, {host: b.a, path: /c, pool: y}]"
    assert list(load("pools: {x: , y: , z: }\n" + routes).warnings()) == [
        "no listener or route leads to the pool z",
        "routes[1] is never used, since routes[0] matches first",
    ]


def test_the_settings_are_shown_as_a_file_that_means_the_same_but_for_secrets(load):
    shown = json.dumps(show_settings(settings := load(SHOP + "admin: {token: hunter2}")))
    assert "hunter2" not in shown
    differences = load(shown).differences(settings)
    assert differences == ["pools.carts.store.password", "admin.token"]


@pytest.mark.parametrize(
    ("both", "edit", "named"),
    [
        ({}, {"ring": {"vnodes": 1}, "key": "{path}"}, []),
        ({"state": {"etcd": {}}}, {"ring": {"vnodes": 1}}, ["ring.vnodes"]),
        (
            {"backend": "redis"},
            {"store": {"key_prefix": "x", "move_rate": 1}},
            ["store.key_prefix"],
        ),
        ({}, {"backend": "redis", "state": {"path": "x"}}, ["state.path", "backend"]),
    ],
)
def test_only_what_would_lose_or_misplace_keys_needs_a_restart(both, edit, named):
    was = fixed_settings(validate_settings(both))
    lines = fixed_changes(was, validate_settings(both | edit))
    assert [line.partition(":")[0] for line in lines] == named


def test_every_config_in_the_first_releases_manual_is_still_the_pool_default(load):
    command = ["git", "grep", "-h", "", "5e9519e", "--", "README.md", "docs/*.md"]
    manual = subprocess.check_output(command, cwd=REPOSITORY, text=True)
    examples = re.findall(r"(?s)```yaml\n(?!name:)(.*?)```", manual)
    assert len(examples) > 10
    for example in examples:
        assert list(load(example).all_pools) == ["default"]

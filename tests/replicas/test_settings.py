"""Zones and replicas in the file, the API and the commands."""

import re

import pytest

from config.loading import ConfigError, validate_settings
from tests.support.proxy import Proxy, ringproxy


def nodes(*zones):
    return [{"address": f"127.0.0.1:{n + 1}", "zone": zone} for n, zone in enumerate(zones)]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"ring": {"replicas": 0}}, "ring.replicas"),
        ({"ring": {"replicas": True}}, "ring.replicas"),
        ({"ring": {"replicas": 9}}, "equal to 8"),
        ({"nodes": nodes("a\nb")}, "printable"),
        ({"zone": "${ZONE}"}, "zone"),
        ({"backend": "redis", "ring": {"replicas": 2}, "store": {"key_prefix": ""}}, "move_keys"),
        (
            {"backend": "redis", "ring": {"replicas": 2}, "store": {"trust_snapshots": True}},
            "older",
        ),
        ({"discovery": {"dns": "a.test:80", "zones": {"x": "a.*"}}}, "list networks"),
        ({"discovery": {"srv": "a.test", "zones": {"x": "127.0.0.0/8"}}}, "list host names"),
        ({"discovery": {"dns": "a.test:80", "zones": {"x": "127.0.0.1/8"}}}, "a network like"),
    ],
)
def test_refused(settings, words):
    with pytest.raises(ConfigError, match=re.escape(words)):
        validate_settings(settings)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"nodes": nodes(1, 2)}, None),
        ({"nodes": nodes(None, None)}, None),
        ({"nodes": nodes("x", "y"), "handoff": {}}, "without handoff.listen"),
        ({"nodes": nodes("x", "y"), "zone": "z"}, "no node in the zone z"),
        ({"nodes": nodes(None)}, "only 1 node for 2 replicas"),
        ({"nodes": nodes("x", "x")}, "every key is in that zone only"),
        ({"nodes": nodes("x", None)}, "no zone is given for 127.0.0.1:2"),
        ({"nodes": nodes("x", "y", "y"), "ring": {"replicas": 3}}, "only 2 zones for 3"),
    ],
)
def test_warnings(settings, words):
    usual = {"ring": {"replicas": 2}, "handoff": {"listen": "127.0.0.1:8082"}}
    warnings = list(validate_settings(usual | settings).warnings())
    assert [words in warning for warning in warnings] == ([True] if words else [])


def test_addresses_from_dns_get_the_first_zone_that_has_them():
    zones = {"x": ["127.0.1.0/24", "::1"], "y": "127.0.0.0/16"}
    discovery = validate_settings({"discovery": {"dns": "a.test:80", "zones": zones}}).discovery
    found = map(discovery.zone_of, ["127.0.1.9", "::1", "127.0.2.9", "127.1.0.1"])
    assert list(found) == ["x", "x", "y", None]


def test_an_operator_sets_zones_and_is_warned_before_losing_one(run, addresses):
    listed = [
        {"name": n, "address": at, "zone": "x"} for n, at in zip("ab", addresses, strict=False)
    ]
    proxy = run(Proxy(listed, ring={"replicas": 2}))

    def command(*words):
        status, output = ringproxy(*words, "--admin", proxy.admin_address)
        assert status == 0, output
        return output

    assert re.search(r"c .* 100.0% .* y", command("add", f"c={addresses[2]}", "--zone", "y"))
    assert re.search(r"Replicas: .*c \(y\)", command("locate", "/page"))
    assert "every key is in that zone only" in command("zone", "c", "x", "--dry-run")
    preview = proxy.call("DELETE", "/nodes/c?dry_run=1")
    assert preview["moved"] == pytest.approx(0.5)
    assert "that zone only" in preview["replicas"]["warnings"][0]

    saved = proxy.call("GET", "/nodes")
    assert saved["replicas"]["warnings"] == []
    proxy.call("PATCH", "/nodes/c", {"zone": None})
    assert proxy.metric("node_info", node="c", zone="") == 1
    proxy.call("PUT", "/nodes", saved)
    assert proxy.restart().call("GET", "/nodes")["nodes"] == saved["nodes"]

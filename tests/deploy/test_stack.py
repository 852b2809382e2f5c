"""The compose stack at work. Its tests share one stack, which is slow to start."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from config.settings import Settings
from proxy.supervisor.setup import admin_token
from tests.deploy.stack import (
    CACHES,
    DOCKERFILE,
    IMAGE_VARIABLES,
    STORES,
    ComposeProxy,
    Stack,
    mounts,
)
from tests.support.native import Talk
from tests.support.processes import REPOSITORY, free_port, require, ringproxy_command, wait_until

DASHBOARDS = sorted(mounts("grafana")["/etc/grafana/dashboards"].glob("*.json"))


@pytest.fixture(scope="module")
def stack():
    with contextlib.ExitStack() as exits:
        yield (stack := Stack(exits))
        assert "Traceback" not in stack.proxy.log


def execute(proxy, command):
    """As `docker compose exec` would: with the container's variables, and no others of ours."""
    return subprocess.run(command, env=os.environ | proxy.env, capture_output=True, text=True)


def health_check(proxy):
    _, *arguments = json.loads(re.search(r'HEALTHCHECK.*\n *CMD (\[".*)', DOCKERFILE)[1])
    return execute(proxy, [sys.executable, *arguments]).returncode


def interpolate(query, values):
    return re.sub(r"\$(\w+)", lambda found: values[found[1]], query)


def options_of(prometheus, variable, values):
    query = interpolate(variable["query"], values)
    if found := re.fullmatch(r"label_values\((.*), (\w+)\)", query):
        return prometheus.get(f"label/{found[2]}/values", **{"match[]": found[1]})
    # Grafana writes each series out, and takes what the variable's regex captures.
    series = prometheus.get("query", query=re.fullmatch(r"query_result\((.*)\)", query)[1])
    labels = [f'{k}="{v}"' for one in series["result"] for k, v in one["metric"].items()]
    return re.findall(variable["regex"].strip("/"), ", ".join(labels))


def choose_variables(prometheus, dashboard, **chosen):
    """The values that Grafana would start with, once some are chosen."""
    values = {"__rate_interval": "1m", "__range": "15m"}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            name, options = variable["name"], options_of(prometheus, variable, values)
            assert chosen[name] in options if name in chosen else options, variable["query"]
            values[name] = chosen.get(name, variable.get("allValue", options[0]))
    return values


def as_first_released(file):
    name = f"5e9519e:{file.relative_to(REPOSITORY)}"
    return subprocess.check_output([require("git", "git"), "show", name], cwd=REPOSITORY)


def empty_queries(prometheus, job, pool, read=Path.read_bytes):
    for file in DASHBOARDS:
        dashboard = json.loads(read(file))
        values = choose_variables(prometheus, dashboard, job=job, pool=pool)
        targets = [target for panel in dashboard["panels"] for target in panel.get("targets", ())]
        for target in [*targets, *dashboard["annotations"]["list"]]:
            if not prometheus.values(query := interpolate(target["expr"], values)):
                yield query


def test_a_page_is_cached_under_any_host_name_until_it_is_purged(stack):
    proxy = stack.proxy
    first = proxy.get("/purged")
    assert first.status == 200 and first.fields["X-Ring-Node"].startswith("cache-")
    assert proxy.get("/purged", {"Host": "localhost"}).body == first.body
    assert proxy.request("PURGE", "/purged", {"Host": "127.0.0.1"}).status == 200
    assert proxy.get("/purged").body != first.body


def test_the_spare_cache_joins_warm(stack):
    proxy, pages = stack.proxy, [f"/warm/{number}" for number in range(40)]
    before = [proxy.get(page) for page in pages]
    added = execute(proxy, ringproxy_command("add", stack.local("cache-4=cache-4:6081")))
    assert added.returncode == 0, added.stderr
    proxy.wait_serving("cache-4")
    after = [proxy.get(page) for page in pages]
    assert "cache-4" in {response.fields["X-Ring-Node"] for response in after}
    assert [response.body for response in after] == [response.body for response in before]


def test_the_memcached_pool_keeps_values(stack):
    with stack.memcached() as client:
        assert client.request("PUT", "/greeting?ttl=60", body=b"hello").status == 204
        response = client.get("/greeting")
    assert response.body == b"hello" and response.fields["X-Ring-Node"] in STORES
    with Talk(stack.ports["proxy:11211"], "memcached") as talk:
        assert talk.say(b"get greeting\r\n") == b"VALUE greeting 0 5\r\nhello\r\nEND\r\n"
    assert stack.proxy.get("/greeting").fields["X-Ring-Node"] in CACHES
    assert "memcached" in execute(stack.proxy, ringproxy_command("pools")).stdout
    listing = execute(stack.proxy, ringproxy_command("nodes", "--pool", "memcached")).stdout
    assert all(name in listing for name in STORES) and "cache-1" not in listing


def test_the_health_check_passes(stack):
    assert health_check(stack.proxy) == 0


def test_commands_in_the_container_find_the_generated_token(stack, run):
    # The stack's ports are taken, so this container is given its own.
    proxy = ComposeProxy(stack)
    config = proxy.config_file.read_text()
    for taken in ("proxy:8082", "proxy:8090", "proxy:11211"):
        config = config.replace(stack.local(taken), f"127.0.0.1:{free_port()}")
    proxy.config_file.write_text(config)
    proxy.env["RINGPROXY_ADMIN__LISTEN"] = proxy.admin_address
    proxy.env["RINGPROXY_LISTEN"] = f"127.0.0.1:{free_port()}"
    assert health_check(proxy) == 1

    # The image's admin.listen calls for a token. It is made here, so as to listen on loopback.
    admin = {"listen": IMAGE_VARIABLES["RINGPROXY_ADMIN__LISTEN"]}
    token = admin_token(Settings(admin=admin, state={"path": proxy.env["RINGPROXY_STATE__PATH"]}))
    proxy.env["RINGPROXY_ADMIN__TOKEN"] = token
    run(proxy)
    del proxy.env["RINGPROXY_ADMIN__TOKEN"]

    assert proxy.session.get(f"http://{proxy.admin_address}/nodes").status_code == 401
    assert "cache-1" in execute(proxy, ringproxy_command("nodes")).stdout
    assert health_check(proxy) == 0
    assert proxy.stop() == 0  # One that was killed would hold up the other's resizes for a while.


def test_promtool_accepts_the_metrics(stack):
    command = [require("promtool", "prometheus"), "check", "metrics"]
    subprocess.run(command, input=stack.proxy.admin("GET", "/metrics").content, check=True)


def test_the_manual_lists_exactly_the_metrics(stack):
    served = re.findall(r"# TYPE ringproxy_(\w+)", stack.proxy.admin("GET", "/metrics").text)
    section = (REPOSITORY / "docs/metrics.md").read_text().partition("## Label values")[0]
    assert sorted(re.findall(r"(?m)^\| `(\w+)`", section)) == sorted(served)


def test_the_image_has_a_listener_whose_port_no_other_may_take(stack, tmp_path):
    (tmp_path / "ringproxy.yml").write_text(f"listeners: [{{listen: '{stack.proxy.address}'}}]")
    checked = execute(stack.proxy, ringproxy_command("check", tmp_path / "ringproxy.yml"))
    assert checked.returncode == 2
    assert f"are both {stack.proxy.address}" in checked.stderr


def test_the_dashboards_offer_the_nodes_of_the_chosen_pool_only(stack):
    prometheus, dashboard = stack.prometheus, json.loads(DASHBOARDS[0].read_text())
    wait_until(lambda: prometheus.values("up") == [1, 1])
    (node,) = [
        variable for variable in dashboard["templating"]["list"] if variable["name"] == "node"
    ]

    def nodes(job, pool):
        values = choose_variables(prometheus, dashboard, job=job, pool=pool)
        return set(options_of(prometheus, node, values))

    assert nodes("ringproxy", "memcached") == set(STORES)
    assert nodes("ringproxy", "default") <= set(CACHES)
    assert nodes("unlabelled", "default") <= set(CACHES)
    # Series without the label belong to no other pool.
    values = choose_variables(prometheus, dashboard, job="ringproxy", pool="memcached")
    assert options_of(prometheus, node, values | {"job": "unlabelled"}) == []


def test_every_query_of_the_dashboards_returns_data(stack):
    prometheus = stack.prometheus
    rings = [("ringproxy", "default"), ("ringproxy", "memcached"), ("unlabelled", "default")]
    wait_until(lambda: prometheus.values("up") == [1, 1])

    # A change for the annotation to show, in each pool.
    stack.proxy.call("PATCH", "/nodes/cache-1", {"weight": 2})
    stack.proxy.call("PATCH", "/nodes/memcached-1?pool=memcached", {"weight": 2})
    empty = []

    def all_have_data():
        assert re.fullmatch(r"200: \d+\n", stack.traffic(seconds=0.5))
        with stack.memcached() as client:
            for number in range(20):
                client.get(f"/key-{number}")
        empty[:] = [query for ring in rings for query in empty_queries(prometheus, *ring)]
        return not empty

    with contextlib.suppress(TimeoutError):
        wait_until(all_have_data, timeout=60)
    assert empty == []
    assert list(empty_queries(prometheus, "ringproxy", "default", as_first_released)) == []

    def rules():
        return [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]

    wait_until(lambda: {rule["health"] for rule in rules()} == {"ok"})
    for rule in rules():
        if rule["type"] == "recording":
            wait_until(lambda name=rule["name"]: prometheus.values(name), what=rule["name"])
    assert prometheus.values('ALERTS{alertname="RingproxyInstancesDisagree"}') == []

"""What can be checked of the deployment's files without running it."""

import ipaddress
import json
import re
import subprocess
from pathlib import Path

from deploy.grafana.source.files import DIRECTORY, render_all
from deploy.grafana.source.queries import POOL
from tests.deploy.stack import (
    CACHES,
    COMPOSE,
    DOCKERFILE,
    IMAGE_VARIABLES,
    SERVICES,
    mounts,
    read_yaml,
)
from tests.support.processes import REPOSITORY, require

ALERT_CASES = Path(__file__).with_name("alert_cases.yml")
(GROUP,) = read_yaml(mounts("prometheus")["/etc/prometheus/alerts.yml"])["groups"]
ALERTS = {rule["alert"] for rule in GROUP["rules"] if "alert" in rule}


def test_compose_accepts_the_file():
    command = [require("docker-compose", "docker-compose"), "--file", "docker-compose.yml"]
    profiles = ["--profile", "traffic"]
    subprocess.run([*command, *profiles, "config", "--quiet"], cwd=REPOSITORY, check=True)


def test_every_mounted_file_exists():
    assert all(file.exists() for service in SERVICES for file in mounts(service).values())


def test_ports_are_published_on_loopback_and_the_handoff_port_not_at_all():
    ports = [port.split(":") for service in SERVICES.values() for port in service.get("ports", ())]
    assert {host for host, _, _ in ports} == {"127.0.0.1"}
    assert len({outside for _, outside, _ in ports}) == len(ports)
    assert "8082" not in {inside for _, _, inside in ports}


def test_every_listener_is_published():
    listeners = read_yaml(mounts("proxy")["/etc/ringproxy/ringproxy.yml"])["listeners"]
    for address in [IMAGE_VARIABLES["RINGPROXY_LISTEN"], *(one["listen"] for one in listeners)]:
        port = address.removeprefix("0.0.0.0:")
        assert f"127.0.0.1:{port}:{port}" in SERVICES["proxy"]["ports"]


def test_images_are_pinned():
    images = [service["image"] for service in SERVICES.values() if "build" not in service]
    for image in [*images, re.match(r"FROM (\S+)", DOCKERFILE)[1]]:
        assert re.search(r":v?\d+\.\d+\.\d+", image), image


def test_the_fixed_addresses_agree():
    (network,) = COMPOSE["networks"]["default"]["ipam"]["config"]
    fixed = {n: SERVICES[n]["networks"]["default"]["ipv4_address"] for n in ("proxy", "origin")}
    for address in map(ipaddress.ip_address, fixed.values()):
        assert address in ipaddress.ip_network(network["subnet"])
        assert address not in ipaddress.ip_network(network["ip_range"])
    for cache in CACHES:
        assert dict(host.split(":") for host in SERVICES[cache]["extra_hosts"]) == fixed
        assert f'"{fixed["proxy"]}";' in mounts(cache)["/etc/varnish/default.vcl"].read_text()
    purgers = read_yaml(mounts("proxy")["/etc/ringproxy/ringproxy.yml"])["purge"]["allow"]
    assert any(ipaddress.ip_address(network["gateway"]) in ipaddress.ip_network(n) for n in purgers)


def test_the_build_context_has_what_the_dockerfile_copies():
    lines = re.findall(r"(?m)^COPY ([^-].*) \S+$", DOCKERFILE)
    copied = {name for line in lines for name in line.split()}
    assert copied == set(re.findall(r"(?m)^!(.*)", (REPOSITORY / ".dockerignore").read_text()))
    assert all((REPOSITORY / name).exists() for name in copied)


def test_grafana_is_led_to_prometheus_and_the_dashboards():
    files = mounts("grafana")
    (source,) = read_yaml(files["/etc/grafana/provisioning/datasources/ringproxy.yml"])[
        "datasources"
    ]
    prometheus = read_yaml(mounts("prometheus")["/etc/prometheus/prometheus.yml"])
    assert source["url"] == "http://prometheus:9090"
    assert source["jsonData"]["timeInterval"] == prometheus["global"]["scrape_interval"]

    provisioning = read_yaml(files["/etc/grafana/provisioning/dashboards/ringproxy.yml"])
    home = Path(SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert provisioning["providers"][0]["options"]["path"] == str(home.parent)
    assert (files[str(home.parent)] / home.name).exists()


def test_the_committed_dashboards_are_current():
    committed = {file.name: file.read_text() for file in DIRECTORY.iterdir()}
    assert committed == render_all(), "run `make dashboards`"


def test_panels_have_units_descriptions_and_the_chosen_data_source():
    for text in render_all().values():
        for panel in json.loads(text)["panels"]:
            if panel["type"] != "row":
                assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
                assert panel["datasource"]["uid"] == "${datasource}"


def test_queries_and_links_keep_to_the_chosen_job_and_pool():
    for text in render_all().values():
        dashboard = json.loads(text)
        targets = [target for panel in dashboard["panels"] for target in panel.get("targets", ())]
        for target in [*targets, *dashboard["annotations"]["list"]]:
            selectors = re.split(r"ringproxy_\w+", target["expr"])[1:]
            assert selectors and all(selector.startswith("{" + POOL) for selector in selectors)
        links = re.findall(r'"url": "(.*)"', text)
        assert links and all("${job:queryparam}&${pool:queryparam}" in link for link in links)


def test_the_alerts_pass_their_cases():
    subprocess.run([require("promtool", "prometheus"), "test", "rules", ALERT_CASES], check=True)


def test_each_alert_has_a_case_that_fires_and_one_that_does_not():
    cases = [case for test in read_yaml(ALERT_CASES)["tests"] for case in test["alert_rule_test"]]
    covered = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert covered == {(alert, fires) for alert in ALERTS for fires in (True, False)}


def test_the_manual_lists_exactly_the_alerts():
    manual = (REPOSITORY / "docs/metrics.md").read_text()
    assert set(re.findall(r"`(Ringproxy\w+)`", manual)) == ALERTS

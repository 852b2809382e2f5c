import base64
import concurrent.futures
import contextlib
import time

import pytest
import requests

from tests.support.certificates import issue
from tests.support.origin import Origin
from tests.support.processes import free_port, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Etcd


def on(*members, **settings):
    return {"etcd": {"endpoints": [member.url for member in members], **settings}}


def remove_when_possible(proxy, name):
    # An attempt that timed out may have been applied.
    wait_until(lambda: proxy.admin("DELETE", f"/nodes/{name}").status_code in (200, 404))


def test_three_instances_lose_no_change_even_when_the_leader_dies(run, addresses):
    peers = [free_port() for _ in range(3)]
    members = run(*(Etcd(peers, number) for number in range(3)))
    seed = {"seed": addresses[0]}
    proxies = run(*(Proxy(seed, state=on(*members[n:], *members[:n])) for n in range(3)))

    def add_some(number, batch):
        for n in range(1 + 12 * batch + 4 * number, 5 + 12 * batch + 4 * number):
            proxies[number].add(f"n{n}", addresses[n])

    def rings():
        return {tuple(proxy.call("GET", "/ring").items()) for proxy in proxies}

    leader = wait_until(lambda: next(filter(Etcd.is_leader, members), None))
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        for batch in range(2):
            adding = [threads.submit(add_some, number, batch) for number in range(3)]
            if batch:
                wait_until(lambda: len(proxies[0].nodes()) > 14)
                leader.kill()
            for future in adding:
                future.result()
            answered = time.monotonic()
            wait_until(lambda: len(rings()) == 1)
            print(f"one fingerprint after {time.monotonic() - answered:.3f} s")
    for proxy in proxies:
        assert set(proxy.nodes()) == {"seed", *(f"n{n}" for n in range(1, 25))}
        assert len(proxy.call("GET", "/history")["changes"]) == 25
    owner = proxies[0].locate("/key")["node"]
    wait_until(lambda: {proxy.get("/key").node for proxy in proxies} == {owner})


def test_configured_nodes_only_seed_and_other_settings_are_refused(run, addresses):
    etcd = run(Etcd())
    first = run(Proxy({"a": addresses[0]}, state=on(etcd)))
    second = run(Proxy({"b": addresses[1]}, state=on(etcd)))
    assert "nodes is ignored" in first.reload(nodes={"c": addresses[2]})
    assert list(first.nodes()) == list(second.nodes()) == ["a"]

    with contextlib.closing(Proxy(state=on(etcd), key="{path}", ring={"vnodes": 100})) as odd:
        log = odd.failed_start()
    assert 'key is ["{path}"] here but ["{uri}"] in the cluster' in log
    assert "ring.vnodes is 100 here but 4096 in the cluster" in log


def test_without_etcd_traffic_flows_even_after_a_restart_and_changes_get_503(run, addresses):
    etcd = run(Etcd())
    proxy, other = run(
        Proxy({"a": addresses[0]}, state=on(etcd)), Proxy(state=on(etcd, prefix="/b"))
    )
    proxy.add("b", addresses[1])
    etcd.kill()
    proxy.restart()
    assert proxy.get(proxy.key_owned_by("b")).node == "b"
    refused = proxy.admin("DELETE", "/nodes/b")
    assert (refused.status_code, "cannot use etcd" in refused.text) == (503, True)
    etcd.start()
    remove_when_possible(proxy, "b")
    assert (list(proxy.nodes()), other.nodes()) == (["a"], {})


def test_moving_to_etcd_keeps_the_nodes_that_were_added_by_api(run, addresses):
    etcd, proxy = run(Etcd(), Proxy({"a": addresses[0]}))
    proxy.add("api", addresses[1])
    proxy.configure(state=on(etcd))
    proxy.restart()
    assert list(run(Proxy(state=on(etcd))).nodes()) == ["a", "api"]


def test_tls_and_a_password(run, addresses, tmp_path):
    tls, ca_file = issue(tmp_path, "127.0.0.1")
    arguments = ["--cert-file", tls["cert"], "--key-file", tls["key"], "--bcrypt-cost", 4]
    etcd = run(Etcd(arguments=arguments, scheme="https"))
    for path, body in [
        ("auth/user/add", {"name": "root", "password": "hunter2"}),
        ("auth/role/add", {"name": "root"}),
        ("auth/user/grant", {"user": "root", "role": "root"}),
        ("auth/enable", {}),
    ]:
        etcd.call(path, body, verify=ca_file)
    login = {"username": "root", "password": "hunter2", "ca_file": ca_file}
    first, second, wrong, doubting = run(
        Proxy(state=on(etcd, **login)),
        Proxy(state=on(etcd, **login)),
        Proxy(state=on(etcd, **login | {"password": "hunter3"})),
        Proxy(state=on(etcd, **login | {"ca_file": None})),
    )
    first.add("a", addresses[0])
    wait_until(lambda: second.nodes())
    assert "invalid user ID or password" in wrong.admin("DELETE", "/nodes/a").text
    assert "certificate verify failed" in doubting.admin("DELETE", "/nodes/a").text

    etcd.kill()
    etcd.start()  # which voids the tokens
    remove_when_possible(first, "a")
    wait_until(lambda: not second.nodes())
    assert "hunter" not in first.log + wrong.log


@pytest.mark.parametrize(
    ("value", "message"), [(b"{}", "is damaged"), (b'{"format": 99}', "a newer release")]
)
def test_a_value_that_cannot_be_read_is_an_error_and_is_left_alone(run, value, message):
    etcd, key = run(Etcd()), base64.b64encode(b"/ringproxy/state").decode()
    etcd.call("kv/put", {"key": key, "value": base64.b64encode(value).decode()})
    with contextlib.closing(Proxy(state=on(etcd))) as proxy:
        assert message in proxy.failed_start()
    assert base64.b64decode(etcd.call("kv/range", {"key": key})["kvs"][0]["value"]) == value


def test_a_change_that_etcd_never_confirms_is_a_504(run, addresses):
    etcd = run(Etcd())

    def swallow_writes(request):
        body = request.body()
        if request.path.endswith("txn") and swallowing:
            request.close_connection = True
        elif not request.path.endswith("watch"):
            request.reply(requests.post(etcd.url + request.path, body, timeout=20).content)
        else:
            time.sleep(0.5)
            request.close_connection = True

    swallowing = False
    gateway = run(Origin(swallow_writes))
    proxy = run(Proxy({"a": addresses[0]}, state={"etcd": {"endpoints": gateway.address}}))
    swallowing = True
    response = proxy.admin("DELETE", "/nodes/a")
    assert (response.status_code, "outcome is unknown" in response.text) == (504, True)
    assert list(proxy.nodes()) == ["a"]

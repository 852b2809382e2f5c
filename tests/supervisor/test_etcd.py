import concurrent.futures
import contextlib
import json
import time
from importlib.metadata import version

import requests
import trustme

from tests.support.cable import Cable
from tests.support.certificates import issue
from tests.support.origin import Origin
from tests.support.processes import free_port, wait_until
from tests.support.proxy import Proxy, ringproxy
from tests.support.servers import Etcd, on


def remove_when_possible(proxy, name):
    # An attempt that timed out may have been applied.
    wait_until(lambda: proxy.admin("DELETE", f"/nodes/{name}").status_code in (200, 404))


def turn_auth_on(etcd, **options):
    for path, body in [
        ("auth/user/add", {"name": "root", "password": "hunter2"}),
        ("auth/role/add", {"name": "root"}),
        ("auth/user/grant", {"user": "root", "role": "root"}),
        ("auth/enable", {}),
    ]:
        etcd.call(path, body, **options)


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
    turn_auth_on(etcd, verify=ca_file)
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


def trouble(proxy):
    (own,) = (one for one in proxy.call("GET", "/instances")["instances"] if one["is_self"])
    return own["trouble"] or ""


def test_whatever_etcd_holds_the_last_ring_is_served_and_the_value_is_left_alone(run, addresses):
    etcd = run(Etcd())
    proxy = run(Proxy({"a": addresses[0]}, state=on(etcd)))
    good = json.loads(etcd.get("/ringproxy/state"))
    nodes = good["membership"]["nodes"]
    for document, message in [
        (good | {"surprise": 1}, "surprise: unknown key"),
        ({}, "is damaged"),
        ({"format": 99}, "a newer release"),
        ({"format": 1}, "has no membership"),
        (good | {"history": [good["history"][0] | {"summary": "\ud800"}]}, "not ringproxy's JSON"),
        (good | {"shape": good["shape"] | {"key": ["{path}"]}}, "would place keys differently"),
        (good | {"membership": {"version": 9, "nodes": [nodes[0] | {"weight": 1e9}]}}, "points"),
    ]:
        etcd.put("/ringproxy/state", value := json.dumps(document).encode())
        wait_until(lambda message=message: message in trouble(proxy))
        assert proxy.get("/").node == "a"
        assert proxy.admin("DELETE", "/nodes/a").status_code in (422, 503)
        assert etcd.get("/ringproxy/state") == value
    assert "serving on the last ring" in proxy.log

    for folder in ("instances", "roster", "hints", "claims", "former"):
        etcd.put(f"/ringproxy/{folder}/odd", b"\xff")
        etcd.put(f"/ringproxy/{folder}/\udcff", b"")
    etcd.put("/ringproxy/state", b"[")
    fresh = run(Proxy(state=on(etcd)))
    assert proxy.restart().get("/").node == "a"
    wait_until(lambda: "is damaged" in fresh.admin("GET", "/readyz").text)
    etcd.put("/ringproxy/state", json.dumps(good).encode())
    wait_until(lambda: fresh.nodes() and not trouble(proxy))


def test_instances_are_listed_as_live_cut_off_or_gone(run, addresses):
    etcd = run(Etcd())
    cable = run(Cable(etcd.port))
    first = run(Proxy({"a": addresses[0]}, state=on(etcd)))
    cut, killed, stopped = run(*(Proxy(state=on(way)) for way in (cable, etcd, etcd)))

    def listed(field):
        return {i["listen"]: i[field] for i in first.call("GET", "/instances")["instances"]}

    first.add("b", addresses[1])
    everyone = [proxy.address for proxy in (first, cut, killed, stopped)]
    wait_until(lambda: listed("version") == dict.fromkeys(everyone, 2))
    ids = listed("id")
    cable.close()
    killed.kill()
    stopped.stop()
    expected = dict(zip(everyone, ["live", "cut off", "gone"], strict=False))
    wait_until(lambda: listed("state") == expected)
    assert listed("last_heard")[killed.address] < listed("last_heard")[first.address]
    assert "cannot use etcd" in trouble(cut)
    status, output = ringproxy("instances", "--admin", first.admin_address)
    assert (status, "(this)" in output, version("ringproxy") in output) == (0, True, True)

    killed.start()
    wait_until(lambda: listed("state")[killed.address] == "live")
    assert listed("id")[killed.address] == ids[killed.address]


def test_a_gateway_that_is_off_and_a_password_with_auth_off_are_named(run):
    closed, open_to_all = run(Etcd(arguments=["--enable-grpc-gateway=false"]), Etcd())
    first, second = run(
        Proxy(state=on(closed)), Proxy(state=on(open_to_all, username="root", password="x"))
    )
    for proxy, message in [(first, "--enable-grpc-gateway"), (second, "etcd has auth off")]:
        assert message in proxy.log
        assert message in proxy.admin("GET", "/readyz").text


def test_a_client_certificate_that_the_gateway_refuses_is_named(run, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    files = {}
    for name, common_name in [("server", None), ("named", "root")]:
        certificate = authority.issue_cert("127.0.0.1", common_name=common_name)
        files[name] = path = str(tmp_path / f"{name}.pem")
        certificate.private_key_and_cert_chain_pem.write_to_path(path)
    arguments = ["--cert-file", files["server"], "--key-file", files["server"], "--bcrypt-cost", 4]
    etcd = run(
        Etcd(None, 0, [*arguments, "--client-cert-auth", "--trusted-ca-file", ca_file], "https")
    )
    turn_auth_on(etcd, verify=ca_file, cert=files["server"])
    login = {"username": "root", "password": "hunter2", "ca_file": ca_file}
    named, advised = run(
        *(
            Proxy(state=on(etcd, **login, tls={"cert": files[name], "key": files[name]}))
            for name in ("named", "server")
        )
    )
    assert "give state.etcd.tls one without" in named.log
    assert trouble(advised) == ""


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

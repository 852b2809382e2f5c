import codecs
import stat

import pytest

from config.loading import validate_settings
from proxy.supervisor.setup import admin_token
from ring import Ring
from tests.support.proxy import Proxy
from tests.support.stores import Redis

KEYS = [f"/page/{n}" for n in range(400)]


@pytest.fixture(scope="module")
def shared_proxy():
    with Proxy(workers=2) as proxy:
        yield proxy
        assert "Traceback" not in proxy.log


def routing(proxy):
    with proxy.client() as client:
        return [client.get(key).node for key in KEYS]


def test_nodes_are_listed_with_their_state_and_exact_share(proxy, addresses):
    response = proxy.admin("GET", "/nodes")
    assert response.headers["ETag"] == f'"{response.json()["version"]}"'
    expected = {
        "name": "a",
        "address": addresses[0],
        "weight": 1,
        "zone": None,
        "replica": None,
        "state": "active",
        "healthy": True,
        "reason": None,
        "warning": None,
        "share": Ring(["a", "b", "c"]).shares()["a"],
    }
    assert response.json()["nodes"][0] == proxy.call("GET", "/nodes/a") == expected


def test_locate_and_ring_describe_what_requests_do(proxy):
    ring = Ring(["a", "b", "c"])
    assert routing(proxy) == [ring.owner(key) for key in KEYS]
    assert proxy.locate("/a b?c=é&d") == {
        "key": "/a b?c=é&d",
        "position": ring.position("/a b?c=é&d"),
        "node": ring.owner("/a b?c=é&d"),
        "preference": list(ring.walk("/a b?c=é&d")),
        "replicas": [{"node": ring.owner("/a b?c=é&d"), "zone": None}],
    }
    described = proxy.call("GET", "/ring")
    assert (described["fingerprint"], described["points"]) == (ring.fingerprint(), 3 * 4096)
    assert described["peak_to_mean"] == pytest.approx(3 * max(ring.shares().values()))


def test_traffic_is_counted_by_node(proxy):
    served = routing(proxy)
    counted = {node["name"]: node["requests"] for node in proxy.call("GET", "/traffic")["nodes"]}
    assert counted == {name: served.count(name) for name in "abc"}


def test_a_dry_run_gives_the_same_answer_and_changes_nothing(proxy, addresses):
    before, node = proxy.call("GET", "/nodes"), {"name": "d", "address": addresses[3]}
    rehearsal = proxy.admin("POST", "/nodes?dry_run=true", node)
    assert proxy.call("GET", "/nodes") == before
    real = proxy.admin("POST", "/nodes", node)
    assert rehearsal.status_code == real.status_code == 201
    expected = real.json()
    expected["nodes"][3] |= {"healthy": False, "reason": "a dry run does not probe the node"}
    assert rehearsal.json() == expected
    assert expected["moved"] == expected["nodes"][3]["share"]


def test_a_change_with_a_stale_version_is_refused(proxy):
    etag = proxy.admin("GET", "/nodes").headers["ETag"]
    assert proxy.admin("DELETE", "/nodes/a", headers={"If-Match": etag}).status_code == 200
    assert proxy.admin("DELETE", "/nodes/b", headers={"If-Match": etag}).status_code == 412
    assert proxy.admin("DELETE", "/nodes/b", headers={"If-Match": "junk"}).status_code == 412
    assert list(proxy.nodes()) == ["b", "c"]


def test_a_change_that_changes_nothing_keeps_the_version(proxy):
    version = proxy.call("GET", "/nodes")["version"]
    change = proxy.call("PATCH", "/nodes/a", {"weight": 1})
    assert (change["version"], change["moved"]) == (version, 0)


def test_a_ramp_too_short_for_the_clock_is_done_at_once(proxy):
    change = proxy.call("POST", "/nodes/a/drain?dry_run=true", {"ramp_seconds": 1e-9})
    assert change["transition"]["progress"] == 1


def test_a_named_node_gets_a_new_address_and_no_key_moves(proxy, addresses):
    before = routing(proxy)
    assert proxy.call("PATCH", "/nodes/a", {"address": addresses[9]})["moved"] == 0
    assert routing(proxy) == before
    assert proxy.get(proxy.key_owned_by("a")).text == addresses[9].split(":")[1]


def test_a_disabled_node_keeps_its_points_and_gets_no_traffic(proxy):
    before, fingerprint = routing(proxy), proxy.call("GET", "/ring")["fingerprint"]
    change = proxy.call("PATCH", "/nodes/a", {"enabled": False})
    assert (change["moved"], change["nodes"][0]["state"]) == (0, "disabled")
    assert change["nodes"][0]["reason"] == "the node is disabled"
    assert proxy.call("GET", "/ring")["fingerprint"] == fingerprint
    assert routing(proxy) == [Ring(["b", "c"]).owner(key) for key in KEYS]
    proxy.call("PATCH", "/nodes/a", {"enabled": True})
    assert routing(proxy) == before


def test_a_saved_list_of_nodes_can_be_restored(proxy):
    proxy.call("PATCH", "/nodes/a", {"enabled": False, "weight": 2})
    saved = proxy.call("GET", "/nodes")
    assert proxy.call("PUT", "/nodes", saved)["version"] == saved["version"]
    proxy.call("PUT", "/nodes", {"nodes": []})
    restored = proxy.call("PUT", "/nodes", saved)
    for field in ("name", "address", "weight", "state", "share"):
        assert [n[field] for n in restored["nodes"]] == [n[field] for n in saved["nodes"]]

    saved["nodes"][0]["wieght"] = 2
    refusal = proxy.admin("PUT", "/nodes", saved)
    assert (refusal.status_code, refusal.json()["detail"]) == (422, "nodes[0].wieght: unknown key")


def test_after_fifty_changes_the_ring_equals_a_fresh_one(proxy, addresses):
    for n in range(25):
        proxy.add(f"n{n}", addresses[n + 3], weight=1 + n % 3)
        proxy.remove(f"n{n - 3}" if n >= 3 else "abc"[n])
    fresh = Ring({name: node["weight"] for name, node in proxy.nodes().items()})
    assert proxy.call("GET", "/ring")["fingerprint"] == fresh.fingerprint()
    assert routing(proxy) == [fresh.owner(key) for key in KEYS]


@pytest.mark.parametrize("name", ['a/b?c#%2F{d}"\\', "<b>nœud</b>", "[::1]:80"])
def test_any_printable_name_stays_text(proxy, addresses, name):
    proxy.add(name, addresses[5])
    assert proxy.get(proxy.key_owned_by(name)).node.encode("latin-1").decode() == name
    assert proxy.metric("requests_total", node=name) == 1
    assert name not in [node["name"] for node in proxy.remove(name)["nodes"]]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "/nodes", '{"address": "127.0.0.1:9", "name": "a"}', 409, "the name 'a'"),
        ("POST", "/nodes", '{"address": "ADDRESS"}', 409, "'a' already has the address"),
        ("PATCH", "/nodes/b", '{"address": "ADDRESS"}', 409, "'a' already has the address"),
        ("POST", "/nodes", '{"address": "nowhere"}', 422, "address: 'nowhere' is not an address"),
        ("POST", "/nodes", '{"name": "d"}', 422, "address: is required"),
        ("POST", "/nodes", '{"address": "127.0.0.1:9", "wieght": 2}', 422, "wieght: unknown key"),
        ("PATCH", "/nodes/a", '{"weight": 0}', 422, "weight: must be greater than 0"),
        ("PATCH", "/nodes/a", '{"weight": -1}', 422, "weight: must be greater than 0"),
        ("PATCH", "/nodes/a", '{"weight": NaN}', 422, "weight: must be a finite number"),
        ("PATCH", "/nodes/a", '{"weight": 1e999}', 422, "weight: must be a finite number"),
        ("PATCH", "/nodes/a", '{"weight": true}', 422, "weight: must be a number"),
        ("PATCH", "/nodes/a", '{"weight": 10000}', 422, "scale the weights or vnodes down"),
        ("PATCH", "/nodes/a", '{"weight": 2, "weight": 3}', 422, "'weight' is given twice"),
        ("PATCH", "/nodes/a", '{"name": "z"}', 422, "name cannot change"),
        ("PATCH", "/nodes/a", "{weight: 2}", 422, "not JSON"),
        ("PATCH", "/nodes/a", "[]", 422, "body: must be a mapping"),
        ("PUT", "/nodes", '{"nodes": [{"address": "ADDRESS"}, {}]}', 422, "nodes[1].address"),
        ("PUT", "/nodes", '{"nodes": [{"address": "ADDRESS"}, {"address": "ADDRESS"}]}', 422, "al"),
        ("DELETE", "/nodes/a?dryrun=true", "", 422, "dryrun: unknown key"),
        ("DELETE", "/nodes/a?dry_run=maybe", "", 422, "dry_run: must be a valid boolean"),
        ("DELETE", "/nodes/z", "", 404, "no node named 'z'"),
        ("DELETE", "/nodes", "", 405, "there is no call DELETE /nodes"),
        ("GET", "/locate", "", 422, "key: is required"),
    ],
)
def test_bad_input_gets_a_problem_and_changes_nothing(
    proxy, addresses, method, path, body, status, cause
):
    before = proxy.call("GET", "/nodes")
    response = proxy.admin(method, path, data=body.replace("ADDRESS", addresses[0]))
    assert response.headers["Content-Type"].startswith("application/problem+json")
    assert response.status_code == response.json()["status"] == status
    assert cause in response.json()["detail"]
    assert proxy.call("GET", "/nodes") == before


def test_a_body_as_people_save_it_works(proxy):
    body = codecs.BOM_UTF8 + b'{\r\n\t"weight": "2"\r\n}\r\n'
    assert proxy.call("PATCH", "/nodes/a", data=body)["nodes"][0]["weight"] == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.test", "Origin": "http://rebound.test", "Sec-Fetch-Site": "same-origin"},
    ],
)
def test_another_sites_page_cannot_call_the_api(proxy, fields):
    assert proxy.admin("DELETE", "/nodes/a", headers=fields).status_code == 403
    assert proxy.admin("GET", "/nodes/a", headers={"Origin": proxy.admin_url}).status_code == 200


def test_with_a_token_only_the_public_calls_are_open(run):
    proxy = run(Proxy(admin={"token": "s3cret"}))
    for wrong in ({}, {"Authorization": "Bearer s3cre"}, {"Authorization": "Basic s3cret"}):
        assert proxy.admin("GET", "/nodes", headers=wrong).status_code == 401
    assert proxy.admin("GET", "/nodes", headers={"Authorization": "Bearer s3cret"}).ok
    statuses = [
        proxy.admin("GET", path).status_code for path in ("/metrics", "/healthz", "/readyz")
    ]
    assert statuses == [200, 200, 503]
    assert "s3cret" not in proxy.log


def test_beyond_loopback_a_token_is_made_and_kept_for_the_owner_only(tmp_path):
    values = {"admin": {"listen": "0.0.0.0:8081"}, "state": {"path": tmp_path / "ringproxy.db"}}
    token, file = admin_token(validate_settings(values)), tmp_path / "ringproxy.token"
    assert len(token) > 40
    assert file.read_text().strip() == token == admin_token(validate_settings(values))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_memory_and_descriptors_are_flat_over_500_changes(proxy, addresses):
    def churn(times):
        for n in range(times):
            proxy.add(f"extra-{n}", addresses[3], weight=4)
            proxy.remove(f"extra-{n}")
        return [(p.memory_info().rss, p.num_fds()) for p in proxy.family()]

    for (rss, fds), (later_rss, later_fds) in zip(churn(25), churn(250), strict=True):
        assert later_rss - rss < 8 << 20  # 250 leaked rings would be 100 MiB
        assert later_fds - fds < 12


def test_nodes_may_be_a_bare_list_or_short_strings(run, addresses):
    proxy = run(Proxy())
    short = [f"a={addresses[0]}", f"b={addresses[1]}"]
    for body in (short, {"nodes": short}, {"nodes": ",".join(short)}):
        assert [n["name"] for n in proxy.call("PUT", "/nodes?dry_run=1", body)["nodes"]] == [*"ab"]
    assert proxy.admin("PUT", "/nodes", {"nodes": ""}).status_code == 422


def test_a_stores_url_is_stored_as_a_plain_address(run):
    proxy = run(Proxy(backend="redis", store={"key_prefix": ""}))
    address = run(Redis()).address
    (node,) = proxy.call("POST", "/nodes", {"address": f"redis://{address}/0"})["nodes"]
    assert (node["name"], node["address"]) == (address, address)

import socket

import pytest

from ring import KetamaPlacement, NginxPlacement, Ring, RingError
from tests.support.processes import free_port
from tests.support.proxy import Proxy
from tests.support.servers import Nginx


def answering_ports(port, keys):
    """Ask for every key, pipelined, from servers that answer with their five-digit ports."""
    ports = []
    with socket.create_connection(("127.0.0.1", port), 30) as sock:
        for start in range(0, len(keys), 500):
            batch, data = keys[start : start + 500], b""
            sock.sendall(b"".join(b"GET %b HTTP/1.1\r\nHost: h\r\n\r\n" % key for key in batch))
            while data.count(b"\r\n\r\n") < len(batch) or not data[-5:].isdigit():
                data += (more := sock.recv(1 << 20))
                assert more
            ports += [int(part[:5]) for part in data.split(b"\r\n\r\n")[1:]]
    return ports


def dead_address(others):
    """One that shares no point with the others: nginx would skip such a point, and we would not."""
    placement = NginxPlacement()
    taken = {point for other in others for point in placement.points(other, 800).tolist()}
    while True:
        address = f"127.0.0.1:{free_port()}"
        if taken.isdisjoint(placement.points(address, 800).tolist()):
            return address


def test_30_000_keys_go_where_nginx_sends_them_with_weights_and_a_node_down(run, addresses):
    nodes = zip([*addresses[:4], dead_address(addresses[:4])], [1, 2, 5, 1, 3], strict=True)
    # In order of name, since nginx gives a point that two servers share to the first listed.
    weights = dict(sorted(nodes))
    servers = " ".join(f"server {at} weight={w} fail_timeout=1h;" for at, w in weights.items())
    nginx = Nginx(f"""
        upstream nodes {{ hash $request_uri consistent; {servers} keepalive 8; }}
        server {{
            listen LISTEN;
            location / {{
                proxy_pass http://nodes; proxy_http_version 1.1; proxy_set_header Connection "";
            }}
        }}
    """)
    nodes = [{"address": at, "weight": weight} for at, weight in weights.items()]
    proxy = Proxy(nodes, ring={"placement": "nginx"})
    run(nginx, proxy)
    keys = [f"/p/{n}?é={n * 7919}".encode() for n in range(30_000)]
    assert answering_ports(proxy.port, keys) == answering_ports(nginx.port, keys)
    assert 6000 < proxy.metric("rerouted_total") < 9000


def test_nginx_weights_are_whole():
    with pytest.raises(RingError, match="whole weights"):
        Ring({"a": 1.5}, NginxPlacement())


def test_ketama_rounds_as_c_floats_do():
    def points_each(size):
        return Ring(map(str, range(size)), KetamaPlacement()).points // size

    assert [size for size in range(1, 56) if points_each(size) != 160] == [25, 47, 50, 55]


def test_ketama_settles_a_real_collision_by_name():
    first, second = "172.31.1.125", "172.31.1.202"
    placement = KetamaPlacement()
    assert set(placement.points(first, 160)) & set(placement.points(second, 160))
    assert Ring([first, second], placement).table == Ring([second, first], placement).table


def test_moved_tells_the_truth_when_ketama_moves_more_than_the_minimum():
    before, after = (Ring(map(str, range(size)), KetamaPlacement()) for size in (24, 25))
    keys = [f"key{n}" for n in range(50_000)]
    counted = sum(before.owner(key) != after.owner(key) for key in keys) / len(keys)
    assert before.moved(after) == pytest.approx(counted, abs=0.004)
    assert before.moved(after) > after.shares()["24"] + 0.01

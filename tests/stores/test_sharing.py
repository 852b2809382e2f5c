"""Keys that other ketama clients wrote, each with its own text as its value."""

import itertools
import json
import subprocess

import pytest

from ring import KetamaPlacement, Ring
from tests.support.processes import MissingProgram, free_port, require
from tests.support.proxy import Proxy
from tests.support.stores import Memcached, Twemproxy


def write_with_pylibmc(weights, keys):
    program = """if True:
        import json, sys, pylibmc
        weights, keys = json.load(sys.stdin)
        client = pylibmc.Client([f"{at}:{w}" for at, w in weights.items()])
        client.behaviors = {"ketama_weighted": True}
        assert all(client.set(key, key.encode()) for key in keys)
    """
    python = require("/usr/bin/python3", "python3-pylibmc")
    if subprocess.run([python, "-c", "import pylibmc"], capture_output=True).returncode:
        raise MissingProgram("pylibmc is not installed; on Debian: apt-get install python3-pylibmc")
    subprocess.run(
        [python, "-c", program], input=json.dumps([weights, keys]), text=True, check=True
    )


def not_found(run, weights, key_hash, keys):
    """What a new proxy answers for each key that it does not find."""
    nodes = [{"address": address, "weight": weight} for address, weight in weights.items()]
    ring = {"placement": "ketama", "key_hash": key_hash}
    proxy = run(Proxy(nodes, backend="memcached", ring=ring, store={"key_prefix": ""}))
    with proxy.client() as client:
        responses = {key: client.get(f"/{key}") for key in keys}
    return {key: (r.status, r.node, r.text) for key, r in responses.items() if r.text != key}


@pytest.mark.parametrize("shares", [[1, 2, 5, 3], [1] * 25], ids=["weighted", "25 nodes"])
def test_keys_that_ketama_clients_wrote_are_all_found(run, shares):
    # In order of name, since libmemcached gives a point that two nodes share to the first listed.
    addresses = sorted(store.address for store in run(*(Memcached() for _ in shares)))
    weights = dict(zip(addresses, shares, strict=True))
    for key_hash in ("fnv1a_64", "md5"):
        keys = [f"{key_hash}:{n * 7919}" for n in range(1500)]
        run(Twemproxy(weights, key_hash)).write(keys)
        if key_hash == "md5":
            write_with_pylibmc(weights, more := [f"pylibmc:{n}" for n in range(1500)])
            keys += more
        assert not_found(run, weights, key_hash, keys) == {}, weights


def find_tie(port):
    """Two loopback addresses, in order of name, and keys that fall to a point that both have."""
    seen = {}
    for third, fourth in itertools.product(range(100, 255), repeat=2):
        address = f"127.0.{third}.{fourth}:{port}"
        for point in KetamaPlacement().points(address, 160).tolist():
            if (other := seen.setdefault(point, address)) != address:
                ring = Ring([other, address], KetamaPlacement())
                keys = (f"k{n}" for n in range(5000))
                tied = [
                    k for k in keys if next(ring.points_from(ring.position(k)))[0] == point / 2**64
                ]
                if len(tied) >= 3:
                    return other, address, tied


def test_keys_at_a_point_that_two_nodes_share_are_found(run):
    first, second, keys = find_tie(free_port())
    stores = run(Memcached(["-l", first]), Memcached(["-l", second]))
    in_order, backwards = {first: 1, second: 1}, {second: 1, first: 1}
    run(Twemproxy(in_order, "md5")).write(keys[:1])
    run(Twemproxy(backwards, "md5")).write(keys[1:2])
    write_with_pylibmc(in_order, keys[2:])
    assert not_found(run, backwards, "md5", keys) == {}
    assert [len(store.keys()) for store in stores] == [len(keys), 0]

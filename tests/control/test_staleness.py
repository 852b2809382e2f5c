import threading
from collections import defaultdict

from tests.support.cable import Cable
from tests.support.caches import Site, varnish_cache
from tests.support.chaos import Chaos, ProxyWithoutJournal
from tests.support.processes import free_port
from tests.support.proxy import Proxy


def http_chaos(run, kind, seed):
    site, handoff = run(Site()), f"127.0.0.1:{free_port()}"
    caches = dict(
        zip("abcd", run(*(varnish_cache(site.address, handoff) for _ in "abcd")), strict=True)
    )
    cables = {name: run(Cable(cache.port)) for name, cache in caches.items()}
    proxy = kind(
        {name: cables[name].address for name in "abc"},
        workers=2,
        handoff={"listen": handoff, "seconds": 1, "ramp_seconds": 0.5},
        # With no repeat, nothing can hide a purge that was lost.
        purge={"allow": ["127.0.0.1"], "timeout": 0.5, "repeat_after": 0},
        health={"interval": 0.05, "rise": 1},
    )
    # The promise excepts fetches that are under way, so a key is not read while it is purged.
    locks, unfinished = defaultdict(threading.Lock), set()

    def read(client, key):
        with locks[key]:
            was_clean = key not in unfinished
            unfinished.add(key)
            response = client.get(key)
            if response.status == 200 and was_clean:
                unfinished.remove(key)
                return int(response.text) - 1
            return None

    def write(client, key, version):
        with locks[key]:
            site.versions[key] = version
            status = client.request("PURGE", key).status
            if status == 200 and key in unfinished:
                # A read was cut off and its fetch may have gone on; this purge came after it.
                unfinished.remove(key)
                return client.request("PURGE", key).status in (200, 202)
            return status in (200, 202)

    return Chaos(run(proxy), caches, cables, read, write, seed)


def test_no_read_is_older_than_the_last_acknowledged_purge(run):
    chaos = http_chaos(run, Proxy, seed=1).run(rounds=3)
    print(chaos.counts)
    assert chaos.stale == []
    assert min(chaos.counts["reads"], chaos.counts["writes"]) > 100


def test_the_same_run_finds_stale_reads_without_the_journal(run):
    assert http_chaos(run, ProxyWithoutJournal, 1).run(rounds=10, until_stale=True).stale

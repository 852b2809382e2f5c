"""A store's count is set a moment after its stamp, and much can happen in that moment."""

from base64 import b64encode

import pytest

from tests.support.cable import Cable
from tests.support.pools import KEYS, WHOLE, Pool, read_all, write_all
from tests.support.processes import wait_until
from tests.support.proxy import Proxy
from tests.support.stores import COUNT, Redis

ENCODED = b64encode(COUNT)


class CabledPool(Pool):
    def start_proxy(self, run, members):
        self.store = self.stores["a"]
        self.cable = run(Cable(self.store.port))
        return run(Proxy({"a": self.cable.address}, **self.settings))

    def count(self):
        if isinstance(self.store, Redis):
            return int(self.store.get(COUNT))
        return int(self.store.say(b"mg %b b v\r\n" % ENCODED).split()[-1])

    def set_count(self, count):
        if isinstance(self.store, Redis):
            return self.store.put({COUNT: b"%d" % count})
        self.store.say(b"ms %b %d b\r\n%d\r\n" % (ENCODED, len(str(count)), count))

    def before_count_is_set(self, act):
        """Once. The list that is returned is empty until then."""
        acted = []

        def watch(data):
            if data.startswith(b"ms " + ENCODED) or (b"sha1hex" in data and COUNT in data):
                self.cable.watch = bytes
                acted.append(True)
                act()

        self.cable.watch = watch
        return acted

    def wait_for_visits(self):
        """Each visit renews the stamp."""
        for _ in range(3):
            renewed = []
            self.cable.watch = lambda data, renewed=renewed: renewed.append(b'"pool"' in data)
            wait_until(lambda renewed=renewed: any(renewed))
        self.settle()


def test_a_count_that_another_instance_puts_back_first_is_no_evidence(run, kind):
    pool = CabledPool(run, kind, "a")
    write_all(pool.proxy)
    theirs = pool.count() + 1
    acted = pool.before_count_is_set(lambda: pool.set_count(theirs))
    pool.store.delete(COUNT)
    wait_until(lambda: acted)
    pool.wait_for_visits()
    assert read_all(pool.proxy) == WHOLE


@pytest.mark.parametrize("mishap", ["a late delete", "a lost connection"])
def test_a_wipe_whose_new_count_is_not_set_at_once_is_not_repeated(run, mishap):
    pool = CabledPool(run, Redis, "a")
    redis = pool.store
    write_all(pool.proxy, b"old")
    redis.say((b"SAVE",))
    write_all(pool.proxy, b"lost")

    def happen():
        if mishap == "a lost connection":
            raise OSError
        redis.say((b"INCR", COUNT))

    acted = pool.before_count_is_set(happen)
    redis.kill()
    redis.start()
    wait_until(lambda: acted)
    pool.wait_for_visits()
    write_all(pool.proxy, keys=KEYS[:10])
    redis.shut_down()
    redis.start()
    pool.wait_for_visits()
    assert read_all(pool.proxy) == {b"v": 10, 404: len(KEYS) - 10}

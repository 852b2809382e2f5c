import contextlib
import random

from tests.support.differential import Differential


def test_a_pool_answers_as_one_server_does_while_it_grows_and_shrinks(run, kind, start_pool):
    store = (
        {"move_rate": 100, "split_transactions": True}
        if kind.backend == "redis"
        else {"move_rate": 100}
    )
    pool = start_pool("abcd", "abc", ring={"hash_tag": "{}"}, store=store, workers=2)
    proxy = pool.proxy
    with contextlib.closing(Differential(run(kind()), proxy, random.Random(1))) as both:
        for _ in range(200):
            both.step()
        assert both.through(proxy, lambda: pool.add("d")) > 100
        assert both.through(proxy, lambda: proxy.remove("a")) > 100
        both.compare_everything()
    assert (pool.stores["a"].keys(), proxy.metric("keys_deleted_total")) == (set(), 0)

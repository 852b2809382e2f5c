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
    proxy, while_moving = pool.proxy, 0
    with contextlib.closing(Differential(run(kind()), proxy, random.Random(1))) as both:
        for _ in range(300):
            both.step()
        for change in (lambda: pool.add("d"), lambda: proxy.remove("a")):
            change()
            while proxy.call("GET", "/nodes")["transition"]:
                before = both.count
                for _ in range(10):
                    both.step()
                while_moving += both.count - before
        both.compare_everything()
    assert while_moving > 200
    assert (pool.stores["a"].keys(), proxy.metric("keys_deleted_total")) == (set(), 0)

"""One run of the resize benchmark: a trace through real caches, whose pool changes half-way."""

import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from bench.command import CannotRun
from bench.peers import nginx_config
from bench.traces import replay, target_of
from tests.support.caches import nginx_cache, varnish_cache
from tests.support.origin import Handler, Origin
from tests.support.processes import Server, free_port, has_ended, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Nginx


class Cache(StrEnum):
    VARNISH = "varnish"
    NGINX = "nginx"


class Change(StrEnum):
    GROW = "grow"
    DRAIN = "drain"
    KILL = "kill"
    RESTART = "restart"


class Front(StrEnum):
    NGINX = "nginx"
    COLD = "cold"
    SHORT = "short"
    HANDOFF = "handoff"
    REPLICAS = "replicas"


POPULAR = 10  # A key is popular once it has been asked for so often.

_CACHES = {Cache.VARNISH: varnish_cache, Cache.NGINX: nginx_cache}
_SIZES = {Change.GROW: (4, 5), Change.DRAIN: (5, 4), Change.KILL: (4, 4), Change.RESTART: (4, 4)}
_SAMPLE_EVERY = 250
# Requests a second that a replay is trusted to reach, even on a busy machine.
_SLOWEST_RATE = 600
# How long nginx passes over a server that has failed, by default.
_FAIL_TIMEOUT = 10

Nodes = dict[str, str]
# What to do after so many requests.
Events = dict[int, Callable[[], None]]


@dataclass(frozen=True)
class Run:
    cache: Cache
    change: Change
    front: Front

    @property
    def is_outage(self) -> bool:
        return self.change in (Change.KILL, Change.RESTART)

    @property
    def makes_sense(self) -> bool:
        """An nginx cache keeps its files through a restart, and an outage has no transition."""
        return not self.is_outage or (self.cache is Cache.VARNISH and self.front is not Front.SHORT)

    @property
    def pool(self) -> str:
        before, after = _SIZES[self.change]
        caches = f"{'Varnish' if self.cache is Cache.VARNISH else 'nginx'} caches"
        return {
            Change.KILL: f"1 of {before} {caches} killed",
            Change.RESTART: f"{before} {caches} restarted in turn",
        }.get(self.change, f"{before} to {after} {caches}")


@dataclass
class Extra:
    """The origin fetches beyond one for each key."""

    curve: dict[int, int] = field(default_factory=lambda: {0: 0})  # by the requests sent so far
    total: int = 0
    popular: int = 0


def milestones(requests: int) -> tuple[int, int]:
    """After how many requests the pool changes, and a short handoff ends."""
    return requests // 2, requests * 5 // 8


def measure(run: Run, keys: Sequence[int]) -> Extra:
    listen, extra, asked = f"127.0.0.1:{free_port()}", Extra(), Counter[str]()

    def respond(request: Handler) -> None:
        if origin.fetches[request.path] > 1:
            extra.total += 1
            extra.popular += asked[request.path] > POPULAR
        Origin.echo_path(request)

    def counted(some: Sequence[int]) -> Iterator[int]:
        for key in some:
            asked[target_of(key)] += 1
            yield key

    with ExitStack() as stack:
        origin = stack.enter_context(Origin(respond))
        caches = {
            f"cache{n + 1}": stack.enter_context(_CACHES[run.cache](origin.address, listen))
            for n in range(max(_SIZES[run.change]))
        }
        front, events = _set_up(run, caches, listen, len(keys))
        stack.enter_context(front)
        sent = 0
        for stop in sorted({*range(0, len(keys), _SAMPLE_EVERY), *events, len(keys)}):
            if failures := replay(counted(keys[sent:stop]), front.port):
                raise CannotRun(f"requests failed: {dict(failures)}")
            sent, extra.curve[stop] = stop, extra.total
            if stop in events:
                events[stop]()
    return extra


def _set_up(
    run: Run, caches: dict[str, Server], listen: str, requests: int
) -> tuple[Server, Events]:
    changes_at, short_until = milestones(requests)
    addresses = [(name, cache.address) for name, cache in caches.items()]
    before, after = (dict(addresses[:size]) for size in _SIZES[run.change])
    if run.front is Front.NGINX:
        front, resize = _nginx(before, after)
    else:
        short = 2 + (short_until - changes_at) / _SLOWEST_RATE
        handoff = {"listen": listen, "seconds": short if run.front is Front.SHORT else 86_400}
        settings = {"handoff": handoff} if run.front is not Front.COLD else {}
        ring = {"replicas": 2 if run.front is Front.REPLICAS else 1}
        front, resize = _ringproxy(before, after, settings | {"ring": ring})

    def bring_back(name: str) -> None:
        caches[name].start()
        front.wait_serving(name) if isinstance(front, Proxy) else time.sleep(_FAIL_TIMEOUT + 1)

    events: Events = {changes_at: caches["cache1"].kill if run.is_outage else resize}
    if run.front is Front.SHORT:
        events[short_until] = partial(_wait_out_handoff, front)
    if run.change is Change.RESTART:
        turn = (requests - changes_at) // len(caches)
        for number, (name, cache) in enumerate(caches.items()):
            events[changes_at + number * turn] = cache.kill
            events[changes_at + number * turn + max(1, turn // 10)] = partial(bring_back, name)
    return front, events


def _nginx(before: Nodes, after: Nodes) -> tuple[Server, Callable[[], None]]:
    main = "worker_processes 1;"
    nginx = Nginx(nginx_config(list(before.values())), main)

    def reload() -> None:
        old_workers = wait_until(lambda: nginx.family()[1:])
        nginx.configure(nginx_config(list(after.values())), main)
        nginx.process.send_signal(signal.SIGHUP)
        # Until then, a request could still be routed by the old list.
        wait_until(lambda: all(map(has_ended, old_workers)))

    return nginx, reload


def _ringproxy(
    before: Nodes, after: Nodes, settings: Mapping[str, object]
) -> tuple[Server, Callable[[], None]]:
    proxy = Proxy(before, **settings)

    def resize() -> None:
        for name in after.keys() - before.keys():
            proxy.add(name, after[name])
            proxy.wait_serving(name)
        for name in before.keys() - after.keys():
            proxy.call("POST", f"/nodes/{name}/drain")

    return proxy, resize


def _wait_out_handoff(proxy: Proxy) -> None:
    """A handoff ends by the clock. Pausing for it makes it end at the same request in every run."""
    transition = proxy.call("GET", "/nodes")["transition"]
    if transition is None:
        raise CannotRun("the short handoff ended too soon; the machine is too busy")
    time.sleep(transition["seconds_left"])
    wait_until(lambda: proxy.call("GET", "/nodes")["transition"] is None)

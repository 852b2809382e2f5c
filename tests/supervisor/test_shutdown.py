import concurrent.futures
import http.client
import signal
import threading

import pytest

from tests.support.origin import Origin
from tests.support.processes import accepts, has_ended, wait_until
from tests.support.proxy import Proxy


@pytest.fixture
def slow(run):
    """An origin whose /slow waits for `release`."""

    def respond(request):
        if request.path == "/slow":
            origin.release.wait(30)
        request.reply(b"done")

    origin = run(Origin(respond))
    origin.release = threading.Event()
    yield origin
    origin.release.set()


def test_sigterm_turns_unready_keeps_serving_then_lets_requests_finish(run, slow):
    proxy = run(Proxy({"a": slow.address}, shutdown={"delay": 3}, workers=2))
    with concurrent.futures.ThreadPoolExecutor() as threads, proxy.client() as idle:
        idle.get("/")
        pending = threads.submit(proxy.get, "/slow")
        wait_until(lambda: slow.fetches["/slow"])
        family = proxy.signal_all(signal.SIGTERM)  # as systemd does
        wait_until(lambda: proxy.admin("GET", "/readyz").status_code == 503)
        assert proxy.get("/").status == 200
        wait_until(lambda: not accepts(proxy.port))
        slow.release.set()
        assert (pending.result().body, pending.result().fields["Connection"]) == (b"done", "close")
        assert proxy.process.wait(timeout=15) == 0
    assert all(map(has_ended, family))


def test_a_request_that_outlasts_the_timeout_is_cut_off(run, slow):
    proxy = run(Proxy({"a": slow.address}, shutdown={"timeout": 0.3}))
    with concurrent.futures.ThreadPoolExecutor() as threads:
        pending = threads.submit(proxy.get, "/slow")
        wait_until(lambda: slow.fetches["/slow"])
        assert proxy.stop() == 0
        assert isinstance(pending.exception(), http.client.RemoteDisconnected)

import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

from proxy.supervisor.host import raise_file_limit
from proxy.supervisor.release import BUILD, IS_COMPILED
from tests.support.processes import MissingProgram, free_port, start_all
from tests.support.proxy import Proxy
from tests.support.servers import Varnish, naming_nginx
from tests.support.stores import Memcached, Redis

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
raise_file_limit()
# On a busy machine the default second can pass, and the request would go to another node.
Proxy.connect_timeout = 10
Proxy.may_fork = True
Varnish.optimizes = False
# The proxy is started hundreds of times, and would compile itself afresh each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
for name in [name for name in os.environ if name.startswith("RINGPROXY_")]:
    del os.environ[name]
# curl and requests would send loopback traffic to the user's HTTP proxy.
os.environ["no_proxy"] = os.environ["NO_PROXY"] = "*"
# These would put escape codes into the commands' output.
for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
    os.environ.pop(name, None)


def pytest_addoption(parser):
    parser.addoption("--compiled", action="store_true", help="Fail unless the code is compiled.")


def pytest_configure(config):
    if config.getoption("compiled") and not IS_COMPILED:
        raise pytest.UsageError("ringproxy is not compiled; it needs gcc and Python's headers")


def pytest_report_header():
    return f"ringproxy: {BUILD}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    if IS_COMPILED and item.get_closest_marker("interpreted"):
        pytest.skip("it needs the interpreted build")
    return (yield from _skip_if_missing())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_if_missing())


def _skip_if_missing():
    try:
        return (yield)
    except MissingProgram as missing:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(missing))


@pytest.fixture
def run():
    """Start servers, all at once, for the length of the test. No proxy may log a traceback."""
    proxies = []
    with contextlib.ExitStack() as stack:

        def start(*servers):
            proxies.extend(server for server in servers if isinstance(server, Proxy))
            return start_all(stack, *servers)

        yield start
        for proxy in proxies:
            print(proxy.log[-5000:])
            assert "Traceback" not in proxy.log


@pytest.fixture(scope="session")
def addresses():
    """Thirty working nodes. Each answers every request with its own port."""
    ports = [free_port() for _ in range(30)]
    with naming_nginx(ports):
        yield [f"127.0.0.1:{port}" for port in ports]


@pytest.fixture(params=[Memcached, Redis], ids=lambda kind: kind.backend)
def kind(request):
    return request.param

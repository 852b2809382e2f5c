import pytest

from tests.support.pools import Pool
from tests.support.stores import Memcached, Redis


@pytest.fixture(params=[Memcached, Redis], ids=lambda kind: kind.backend)
def kind(request):
    return request.param


@pytest.fixture
def start_pool(run, kind):
    return lambda *arguments, **settings: Pool(run, kind, *arguments, **settings)

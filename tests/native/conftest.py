import pytest

from tests.support.native import NativePool
from tests.support.stores import Memcached, Redis


@pytest.fixture(params=[Memcached, Redis], ids=lambda kind: kind.backend)
def kind(request):
    return request.param


@pytest.fixture
def start_pool(run, kind):
    return lambda *arguments, **settings: NativePool(run, kind, *arguments, **settings)

import pytest

from tests.support.native import NativePool


@pytest.fixture
def start_pool(run, kind):
    return lambda *arguments, **settings: NativePool(run, kind, *arguments, **settings)

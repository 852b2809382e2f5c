import pytest

from tests.support.pools import Pool


@pytest.fixture
def start_pool(run, kind):
    return lambda *arguments, **settings: Pool(run, kind, *arguments, **settings)

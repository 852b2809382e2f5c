import pytest


@pytest.fixture
def proxy(shared_proxy, addresses):
    """The module's `shared_proxy`, with fresh nodes a, b and c."""
    shared_proxy.call("PUT", "/nodes", {"nodes": []})
    nodes = [{"name": name, "address": at} for name, at in zip("abc", addresses, strict=False)]
    shared_proxy.call("PUT", "/nodes", {"nodes": nodes})
    return shared_proxy

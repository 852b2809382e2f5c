import pytest

from config.loading import load_settings


@pytest.fixture
def load(tmp_path):
    def load(content, **flags):
        path = tmp_path / "ringproxy.yml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(path, flags)

    return load

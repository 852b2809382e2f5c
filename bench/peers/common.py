"""What every peer is given alike."""

from pathlib import Path

from tests.support.certificates import issue

# More than any case needs, so that no peer loses time to reconnecting.
POOL_SIZE = 4096


def certificate(directory: Path) -> dict[str, str]:
    """Write an ECDSA P-256 certificate, and return the paths of the `cert` and its `key`."""
    return issue(directory, "127.0.0.1")[0]

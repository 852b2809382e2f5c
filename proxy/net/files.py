"""Files that exist only as descriptors."""

import os
import tempfile
from typing import IO


def nameless_file(content: bytes | memoryview) -> IO[bytes]:
    """It is in memory where that can be, and is positioned at its start."""
    in_memory = hasattr(os, "memfd_create")
    file = open(os.memfd_create("ringproxy"), "w+b") if in_memory else tempfile.TemporaryFile()  # noqa: SIM115
    try:
        file.write(content)
        file.seek(0)
    except OSError:
        file.close()
        raise
    return file

"""Reading a trace, and sending it to a proxy.

A trace has one big-endian signed 32-bit key per request, and may be compressed with xz.
"""

import http.client
import lzma
import struct
import threading
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.command import CannotRun
from tests.support.client import Client

_KEY = struct.Struct(">i")
_XZ_MAGIC = b"\xfd7zXZ\x00"


def read_trace(path: Path) -> list[int]:
    try:
        data = path.read_bytes()
        if data.startswith(_XZ_MAGIC):
            data = lzma.decompress(data)
    except (OSError, lzma.LZMAError) as error:
        raise CannotRun(f"cannot read {path}: {error}") from None
    if not data or len(data) % _KEY.size:
        raise CannotRun(f"{path} is not a trace of 4-byte keys: it has {len(data):,} bytes")
    return [key for (key,) in _KEY.iter_unpack(data)]


def target_of(key: int) -> str:
    return f"/objects/{key}"


def replay(keys: Iterable[int], port: int, connections: int = 1) -> Counter[str]:
    """GET every key, in order but `connections` at a time, and count the failures by kind.

    The origin must answer with the request's target, as `Origin` does by default, so that a
    response that reaches the wrong client is a failure too.
    """
    remaining, lock, stopped = iter(keys), threading.Lock(), threading.Event()

    def take() -> int | None:
        with lock:
            return None if stopped.is_set() else next(remaining, None)

    def send() -> Counter[str]:
        with Client(port) as client:
            return Counter(filter(None, (_fetch(client, key) for key in iter(take, None))))

    with ThreadPoolExecutor(connections) as pool:
        try:
            senders = [pool.submit(send) for _ in range(connections)]
            return sum((sender.result() for sender in senders), Counter())
        finally:
            stopped.set()  # Or Ctrl-C would wait for the rest of the trace.


def _fetch(client: Client, key: int) -> str | None:
    """What went wrong, if anything."""
    target = target_of(key)
    try:
        response = client.get(target)
    except (OSError, http.client.HTTPException) as error:
        client.connection.close()  # The next request opens it again.
        return type(error).__name__
    if response.status != 200:
        return f"status {response.status}"
    return None if response.body == target.encode() else "wrong body"

"""Invalidations as the values of etcd's keys. No I/O."""

import zlib
from collections.abc import Iterator

MAX_BATCH_BYTES = 200_000


def pack(payloads: list[bytes]) -> Iterator[tuple[int, bytes]]:
    """Batches of bounded size, each with its count."""
    count, data = 0, bytearray()
    for payload in payloads:
        if count and len(data) + len(payload) > MAX_BATCH_BYTES:
            yield count, zlib.compress(data, 1)
            count, data = 0, bytearray()
        count += 1
        data += len(payload).to_bytes(4) + payload
    yield count, zlib.compress(data, 1)


def unpack(batch: bytes) -> list[bytes]:
    """Raise ValueError if it is damaged."""
    try:
        data = zlib.decompressobj().decompress(batch, 4 << 20)
    except zlib.error:
        raise ValueError("a batch of hints in etcd is damaged") from None
    payloads, start = [], 0
    while start < len(data):
        end = start + 4 + int.from_bytes(data[start : start + 4])
        payloads.append(data[start + 4 : end])
        start = end
    if start != len(data) or not payloads:
        raise ValueError("a batch of hints in etcd is damaged")
    return payloads

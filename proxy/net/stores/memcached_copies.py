"""Reading and overwriting keys in batches. The usual replies are read without being split."""

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from proxy.net.failures import Failure, NodeError, store_error
from proxy.net.stores.base import StoreConnection, Swap
from proxy.net.stores.dialect import Item
from proxy.net.stores.dialogue import Question, Steps
from proxy.net.stores.memcached_rules import CLAIM_SECONDS, refusal
from proxy.net.stores.memcached_text import write_meta, write_swap
from proxy.protocols.memcached.replies import is_placeholder, is_value
from proxy.protocols.scanning import SPACE, index_of, line_end, number_in

# An absent key gets a placeholder, or a set and a delete would leave its token good.
_PIN: Final = b" c u N%d" % CLAIM_SECONDS
_H: Final = 72
_NO_ROOM: Final = store_error("out of memory")


def pinning(store: StoreConnection, keys: list[bytes]) -> Steps[list[bytes | Failure]]:
    return _tokens_in((yield _asking(store, keys, _PIN)))


def overwriting(store: StoreConnection, swaps: list[Swap]) -> Steps[list[bool | Failure]]:
    out = BytesWriter()
    for key, token, item in swaps:
        write_swap(out, key, token, item)
    return _results_in((yield Question(store, out.getvalue(), len(swaps), True)))


def exporting(store: StoreConnection, keys: list[bytes]) -> Steps[list[Item | None]]:
    return _items_in((yield _asking(store, keys, b" v f t u")))


def _asking(store: StoreConnection, keys: list[bytes], flags: bytes) -> Question:
    out = BytesWriter()
    for key in keys:
        write_meta(out, b"mg", key, flags)
    return Question(store, out.getvalue(), len(keys), False)


def _tokens_in(frame: bytes) -> list[bytes | Failure]:
    """From lines such as `HD c17 W`."""
    tokens: list[bytes | Failure] = []
    at: i64 = 0
    while at < len(frame):
        end = line_end(frame, at)
        if frame[at] == _H:
            tokens.append(frame[at + 4 : index_of(frame, SPACE, at + 4, end)])
        else:
            tokens.append(_NO_ROOM if end == at + 2 else refusal(frame[at:end]))
        at = end + 2
    return tokens


def _results_in(frame: bytes) -> list[bool | Failure]:
    results: list[bool | Failure] = []
    at: i64 = 0
    while at < len(frame):
        end = line_end(frame, at)
        is_code = end == at + 2 or frame[at + 2] == SPACE
        results.append(frame[at] == _H if is_code else refusal(frame[at:end]))
        at = end + 2
    return results


def _items_in(frame: bytes) -> list[Item | None]:
    """From lines such as `VA 5 f0 t-1`, each with its value."""
    items: list[Item | None] = []
    at: i64 = 0
    while at < len(frame):
        end = line_end(frame, at)
        if not is_value(frame, at):
            if end != at + 2:
                raise NodeError(refusal(frame[at:end]))
            items.append(None)
            at = end + 2
            continue
        flags_at = index_of(frame, SPACE, at + 3, end)
        life_at = index_of(frame, SPACE, flags_at + 1, end)
        rest_at = index_of(frame, SPACE, life_at + 1, end)
        size, seconds = number_in(frame, at + 3, flags_at), number_in(frame, life_at + 2, rest_at)
        at = end + 4 + size
        if not seconds or (rest_at < end and _is_void(frame[rest_at:end].split(), size)):
            items.append(None)
        else:
            lifetime, flags = (
                None if seconds < 0 else float(seconds),
                number_in(frame, flags_at + 2, life_at),
            )
            items.append(Item(frame[end + 2 : at - 2], lifetime, flags))
    return items


def _is_void(flags: list[bytes], size: int) -> bool:
    """One that a client has marked as stale would arrive as fresh."""
    return b"X" in flags or is_placeholder(flags, size)

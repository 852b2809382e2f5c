"""Reading and overwriting keys in batches. The usual replies are read without hiredis."""

from typing import Any, Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from proxy.net.failures import Failure, NodeError
from proxy.net.stores import redis_scripts as lua
from proxy.net.stores.base import StoreConnection, Swap
from proxy.net.stores.dialect import TOO_LARGE, Item
from proxy.net.stores.dialogue import Question, Steps, meanings
from proxy.net.stores.redis_scripts import CLAIMED
from proxy.protocols.resp.frames import ARRAY, BULK, INTEGER, bulk, command, write_bulk, write_head
from proxy.protocols.scanning import line_end, number_in

_PIN: Final = bulk(b"EVAL") + bulk(lua.PIN.encode())
_OVERWRITE: Final = bulk(b"EVAL") + bulk(lua.OVERWRITE.encode())
_DUMP: Final = lua.DUMP.encode()
_GET: Final = b"*2\r\n" + bulk(b"GET")
_PTTL: Final = b"*2\r\n" + bulk(b"PTTL")
_TWO: Final = 50


def milliseconds_of(item: Item) -> int:
    """0 if it never expires."""
    return 0 if item.seconds is None else int(item.seconds * 1000 + 0.5)


def pinning(store: StoreConnection, keys: list[bytes]) -> Steps[list[bytes | Failure]]:
    ours, out = store.new_token(), _script(_PIN, len(keys), 1)
    for key in keys:
        _write_claim(out, key)
    write_bulk(out, ours)
    said = _each(store, (yield Question(store, out.getvalue(), 1, False)), len(keys))
    return [ours if type(each) is int else each for each in said]


def overwriting(store: StoreConnection, swaps: list[Swap]) -> Steps[list[bool | Failure]]:
    out = _script(_OVERWRITE, 2 * len(swaps), 3 * len(swaps))
    for key, _, _ in swaps:
        write_bulk(out, key)
        _write_claim(out, key)
    for _, token, item in swaps:
        write_bulk(out, token)
        write_bulk(out, b"" if item is None else item.value)
        write_bulk(out, b"" if item is None else _lifetime(item))
    said = _each(store, (yield Question(store, out.getvalue(), 1, True)), len(swaps))
    return [bool(each) if type(each) is int else each for each in said]


def exporting(store: StoreConnection, keys: list[bytes], limit: int) -> Steps[list[Item | None]]:
    """A string goes as it is, so that it can move to an older Redis."""
    out = BytesWriter()
    for key in keys:
        out.write(_GET)
        write_bulk(out, key)
        out.write(_PTTL)
        write_bulk(out, key)
    items = _items_in(store, (yield Question(store, out.getvalue(), 2 * len(keys), False)))
    others = [index for index, item in enumerate(items) if item is not None and item.is_dump]
    if others:
        commands = b"".join([_dump_command(keys[index], limit) for index in others])
        dumps = meanings(store, (yield Question(store, commands, len(others), False)))
        for index, dump in zip(others, dumps, strict=True):
            if isinstance(dump, Failure):
                raise NodeError(dump)
            item = items[index]
            if type(dump) is int:
                items[index] = TOO_LARGE
            else:
                items[index] = Item(dump, item.seconds, 0, True) if dump and item else None
    return items


def _dump_command(key: bytes, limit: int) -> bytes:
    return command([b"EVAL", _DUMP, b"1", key, b"%d" % limit] if limit else [b"DUMP", key])


def _items_in(store: StoreConnection, frame: bytes) -> list[Item | None]:
    """A key of another type than a string has an empty dump."""
    items: list[Item | None] = []
    at: i64 = 0
    while at < len(frame):
        life_at, _, _ = store.measure(frame, at, 1)
        value, end = store.decode(frame, at, life_at), line_end(frame, life_at)
        is_other = type(value) is Failure
        if is_other and "WRONGTYPE" not in value.text:
            raise NodeError(value)
        if frame[life_at] != INTEGER:
            raise NodeError(store.decode(frame, life_at, end + 2))
        milliseconds, at = number_in(frame, life_at + 1, end), end + 2
        if value is None or not milliseconds or (milliseconds < 0 and frame[end - 1] == _TWO):
            items.append(None)
        else:
            seconds = None if milliseconds < 0 else milliseconds / 1000
            items.append(Item(b"" if is_other else value, seconds, 0, is_other))
    return items


def _lifetime(item: Item) -> bytes:
    if item.is_dump:
        return b"+%d" % milliseconds_of(item)
    return b"0" if item.seconds is None else str(milliseconds_of(item)).encode()


def _script(start: bytes, keys: int, arguments: int) -> BytesWriter:
    out = BytesWriter()
    write_head(out, ARRAY, 3 + keys + arguments)
    out.write(start)
    write_bulk(out, str(keys).encode())
    return out


def _write_claim(out: BytesWriter, key: bytes) -> None:
    write_head(out, BULK, len(key) + len(CLAIMED))
    out.write(key)
    out.write(CLAIMED)
    out.write(b"\r\n")


def _each(store: StoreConnection, frame: bytes, count: int) -> list[Any]:
    """A script's results. If it has failed, or gives one number for all, that is each of them."""
    reply = store.decode(frame, 0, len(frame))
    return reply if type(reply) is list else [reply] * count

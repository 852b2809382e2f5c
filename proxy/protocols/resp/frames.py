"""Finding where a reply ends, and writing commands and replies."""

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64, u8

from proxy.protocols.scanning import CR, LF, line_end, number_in, write_number

OK: Final = b"+OK\r\n"

ARRAY: Final = 42  # *
BULK: Final = 36  # $
ERROR: Final = 45  # -
INTEGER: Final = 58  # :
NULL: Final = 95  # _
_MAP: Final = 37  # %
_SET: Final = 126  # ~
_VERBATIM: Final = 61  # =
_BULK_ERROR: Final = 33  # !
SIMPLE: Final = 43  # +
_BOOLEAN: Final = 35  # #
_DOUBLE: Final = 44  # ,
_BIG_NUMBER: Final = 40  # (

_LONGEST: Final = (1 << 31) - 1
_COPIED_ONCE: Final = 2048


def measure(data: bytes, at: i64, left: i64) -> tuple[i64, i64, i64]:
    """Pass over `left` values, or as many as are whole.

    Return where that ends, how many values are still left, and the least number of bytes that the
    next one takes. The last is 0 if the bytes are not RESP.
    """
    size: i64 = len(data)
    while left:
        if at == size:
            return at, left, 1
        kind, end = data[at], line_end(data, at)
        is_sized = kind in (BULK, _VERBATIM, _BULK_ERROR)
        is_nested = kind in (ARRAY, _MAP, _SET)
        if not (is_sized or is_nested or _is_line(kind)):
            return at, left, 0
        if end < 0:
            return at, left, size - at + 1
        after = end + 2
        if (is_sized or is_nested) and data[at + 1] != ERROR:  # -1 is RESP2's null
            count = number_in(data, at + 1, end)
            if not 0 <= count <= _LONGEST:
                return at, left, 0
            if is_nested:
                left += 2 * count if kind == _MAP else count
            else:
                after += count + 2
                if after > size:
                    return at, left, after - at
        at, left = after, left - 1
    return at, 0, 1


def _is_line(kind: int) -> bool:
    return kind in (SIMPLE, INTEGER, NULL, ERROR, _DOUBLE, _BOOLEAN, _BIG_NUMBER)


def values(data: bytes, at: i64) -> list[bytes]:
    """The frame of each value from there on. They must be whole."""
    found = []
    while at < len(data):
        after = measure(data, at, 1)[0]
        found.append(data[at:after])
        at = after
    return found


def elements(frame: bytes) -> list[bytes]:
    """Those of an aggregate. A map's keys and values take turns."""
    return values(frame, line_end(frame, 0) + 2)


def is_null(data: bytes, start: i64) -> bool:
    return data[start] == NULL or (data[start] == BULK and data[start + 1] == ERROR)


def renamed(frame: bytes, names: dict[bytes, bytes], depth: int) -> bytes:
    """Replace whole values, down to a depth. `names` maps their frames to others."""
    kind = frame[0]
    if not (depth and kind in (ARRAY, _MAP, _SET)):
        return names.get(frame, frame)
    inner = [renamed(each, names, depth - 1) for each in elements(frame)]
    return frame[: line_end(frame, 0) + 2] + b"".join(inner)


def command(words: list[bytes]) -> bytes:
    """An array of strings. hiredis takes several times as long over it."""
    out, last = BytesWriter(), words[-1]
    write_head(out, ARRAY, len(words))
    for index in range(len(words) - 1):
        write_bulk(out, words[index])
    if len(last) > _COPIED_ONCE:
        write_head(out, BULK, len(last))
        return b"%b%b\r\n" % (out.getvalue(), last)
    write_bulk(out, last)
    return out.getvalue()


def write_bulk(out: BytesWriter, word: bytes) -> None:
    write_head(out, BULK, len(word))
    out.write(word)
    out.append(CR)
    out.append(LF)


def write_head(out: BytesWriter, kind: i64, number: i64) -> None:
    out.append(u8(kind))
    write_number(out, number)
    out.append(CR)
    out.append(LF)


def bulk(text: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(text), text)


def integer(number: int) -> bytes:
    return b":%d\r\n" % number


def null(is_resp3: bool) -> bytes:
    return b"_\r\n" if is_resp3 else b"$-1\r\n"


def array(frames: list[bytes]) -> bytes:
    out = BytesWriter()
    write_head(out, ARRAY, len(frames))
    for frame in frames:
        out.write(frame)
    return out.getvalue()


def mapping(frames: list[bytes], is_resp3: bool) -> bytes:
    """Of keys and values in turn."""
    return b"%%%d\r\n%b" % (len(frames) // 2, b"".join(frames)) if is_resp3 else array(frames)


def error(text: str) -> bytes:
    """The text begins with a code, such as ERR. It may quote a client."""
    return b"-%b\r\n" % text.replace("\r", " ").replace("\n", " ").encode()


def quoted(word: bytes) -> str:
    return f"'{word[:128].decode(errors='replace')}'"

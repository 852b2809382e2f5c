"""The numbers in commands, and cas tokens."""

from typing import Final

from proxy.protocols.scanning import number_in

BAD_FORMAT: Final = b"CLIENT_ERROR bad command line format\r\n"
_MINUS: Final = 45


class Malformed(Exception):
    """A command gets this reply, and the connection goes on."""

    def __init__(self, reply: bytes) -> None:
        self.reply = reply


def unsigned(word: bytes, bits: int, fault: bytes = BAD_FORMAT) -> int:
    number = number_in(word, 0, len(word)) if len(word) <= 20 else -1
    if number < 0 or number >> bits:
        raise Malformed(fault)
    return number


def lifetime(word: bytes, fault: bytes) -> bytes:
    """In range for any memcached. A date after January 2038 wraps round, as it does there."""
    if len(word) < 10 and number_in(word, 0, len(word)) >= 0:
        return word
    is_negative = len(word) > 0 and word[0] == _MINUS
    number = -unsigned(word[1:], 63, fault) if is_negative else unsigned(word, 63, fault)
    return b"%d" % ((number + 2**31) % 2**32 - 2**31)


def salted(token: bytes, salt: int) -> bytes:
    """A node's cas token as clients know it, and the reverse. 0 stands for none on both sides.

    Each node counts from 1, so a bare token could match another value once its key has moved.
    """
    number = int(token)
    return b"%d" % (number and (number ^ salt or number))

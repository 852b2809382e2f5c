"""The meta commands: their flags, and their replies as the client is to see them."""

import binascii
from typing import Final

from proxy.protocols.memcached.words import BAD_FORMAT, Malformed, lifetime, salted, unsigned

_SWITCHES: Final = b"bcfhklqstuvxI"
_LIFETIMES: Final = b"NRT"
_BITS: Final = {b"F": 32, b"C": 64, b"D": 64, b"J": 64}
_MODES: Final = {b"ms": b"EAPRS", b"ma": b"ID+-"}
# The proxy sees to these itself. A node would echo a key that has line breaks as it is.
_OURS: Final = (b"b", b"k", b"q", b"O")
_MOST_FLAGS: Final = 14  # for a node, which must have room for those that we add
_MAX_OPAQUE: Final = 31
_BAD_TOKEN: Final = b"CLIENT_ERROR bad token in command line format\r\n"
# The replies that `q` leaves out.
_QUIET: Final = {b"mg": (b"EN",), b"ms": (b"HD",), b"md": (b"HD",), b"ma": (b"HD", b"VA")}


class Meta:
    """`flags` maps each letter to its argument. Raise Malformed."""

    def __init__(self, words: list[bytes]) -> None:
        self.verb = words[0]
        self.name = self._written_name = words[1]
        self.flags: dict[bytes, bytes] = {}
        for word in words[3 if self.verb == b"ms" else 2 :]:
            letter = word[:1]
            if letter in self.flags:
                raise Malformed(b"CLIENT_ERROR duplicate flag\r\n")
            if letter not in b"PL":  # hints for proxies, which memcached ignores too
                self.flags[letter] = self._checked(letter, word[1:])
        if len(self.flags.keys() - _OURS) > _MOST_FLAGS:
            raise Malformed(b"CLIENT_ERROR options flags are too long\r\n")
        if b"b" in self.flags:
            try:
                self.name = binascii.a2b_base64(self.name, strict_mode=True)
            except binascii.Error:
                raise Malformed(b"CLIENT_ERROR error decoding key\r\n") from None

    @property
    def is_plain_set(self) -> bool:
        return self.verb == b"ms" and b"C" not in self.flags and self.flags.get(b"M", b"S") == b"S"

    def _checked(self, letter: bytes, argument: bytes) -> bytes:
        if letter in _SWITCHES and (letter != b"x" or self.verb == b"md"):
            return b""
        if letter in _LIFETIMES:
            return lifetime(argument, _BAD_TOKEN)
        if letter in _BITS:
            unsigned(argument, _BITS[letter], BAD_FORMAT if letter == b"F" else _BAD_TOKEN)
        elif letter == b"M":
            if len(argument) != 1 or argument not in _MODES.get(self.verb, b""):
                raise Malformed(b"CLIENT_ERROR invalid mode for %b M token\r\n" % self.verb)
        elif letter != b"O":
            raise Malformed(b"CLIENT_ERROR invalid flag\r\n")
        elif len(argument) > _MAX_OPAQUE:
            raise Malformed(b"CLIENT_ERROR opaque token too long\r\n")
        return argument

    def for_node(self, salt: int) -> bytes:
        """The flags, each after a space. An `mg` also asks for the size, to tell a placeholder."""
        flags = self.flags | {b"s": b""} if self.verb == b"mg" else self.flags
        return b"".join(
            [
                b" " + letter + (salted(argument, salt) if letter == b"C" else argument)
                for letter, argument in flags.items()
                if letter not in _OURS
            ]
        )

    def reply(self, words: list[bytes], value: bytes, salt: int) -> bytes:
        """From the words of a node's reply, and any value with its CRLF."""
        code = words[0]
        if code == b"ME":
            told = [b"cas=" + salted(w[4:], salt) if w[:4] == b"cas=" else w for w in words[2:]]
            return b" ".join([code, self._written_name, *told]) + b"\r\n"
        if b"q" in self.flags and code in _QUIET.get(self.verb, ()):
            return b""
        line = words[: 2 if code == b"VA" else 1]
        given = {word[:1]: word[1:] for word in words[len(line) :]}
        for letter, argument in self.flags.items():
            if letter == b"k":
                line.append(b"k" + self._written_name + (b" b" if b"b" in self.flags else b""))
            elif letter == b"O":
                line.append(b"O" + argument)
            elif letter in given:
                line.append(
                    letter + (salted(given[letter], salt) if letter == b"c" else given[letter])
                )
        line += [letter for letter in given if letter in b"WXZ"]
        return b"%b\r\n%b" % (b" ".join(line), value)

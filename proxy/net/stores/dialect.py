"""How the commands that clients' requests need are spelled for a kind of store."""

from typing import Any, Final


class Item:
    """A stored value with all that a move must keep. `seconds` is None if it never expires."""

    def __init__(
        self, value: bytes, seconds: float | None = None, flags: int = 0, is_dump: bool = False
    ) -> None:
        self.value = value
        self.seconds = seconds
        self.flags = flags
        self.is_dump = is_dump  # The value is Redis's serialisation of a type other than a string.


# In place of one that would stall a store for too long, were it copied.
TOO_LARGE: Final = Item(b"")


class Dialect:
    def __init__(self, has_flags: bool, peek_bytes: int) -> None:
        self.has_flags = has_flags
        # If not 0, `peek_command` gives at most so many bytes of a value, and none for a miss.
        self.peek_bytes = peek_bytes

    def key_fault(self, key: bytes) -> str | None:
        """Why the store cannot hold this key."""
        raise NotImplementedError

    def get_command(self, key: bytes) -> bytes:
        raise NotImplementedError

    def item_in(self, reply: Any) -> Item | None:
        return None

    def peek_command(self, key: bytes) -> bytes:
        raise NotImplementedError

    def size_command(self, key: bytes) -> bytes:
        """Only needed with `peek_bytes`. The reply is a number."""
        raise NotImplementedError

    def set_command(self, key: bytes, value: bytes, seconds: int | None, flags: int) -> bytes:
        raise NotImplementedError

    def delete_command(self, key: bytes) -> bytes:
        raise NotImplementedError

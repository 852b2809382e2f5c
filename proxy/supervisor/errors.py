"""Why the supervisor refuses things. Each message is written for the operator."""

import contextlib
from collections.abc import Iterator


class StartError(Exception):
    """The proxy cannot start, or cannot take up new settings."""


class Refusal(Exception):
    """A call is refused, and nothing has changed. `field` names the input at fault, if one is."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class NotFound(Refusal):
    pass


class Conflict(Refusal):
    """The change does not fit the present membership."""


class Invalid(Refusal):
    """The change could not be right for any membership."""


class StaleVersion(Refusal):
    pass


class Unavailable(Refusal):
    """The same call may work later."""


class OutcomeUnknown(Refusal):
    """The one refusal after which something may have changed."""


class Busy(Conflict):
    """The change must wait for a transition to end."""


@contextlib.contextmanager
def as_start_error() -> Iterator[None]:
    """For a step that the API can ask for too, when it is the settings that ask for it."""
    try:
        yield
    except Refusal as refusal:
        raise StartError(str(refusal)) from None

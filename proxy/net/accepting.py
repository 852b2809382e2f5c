"""A socket for an accepted connection that costs little to make and to ask."""

import socket


class AcceptedSocket(socket.socket):
    """`socket.socket` makes an enum of each of these, and the event loop asks for them thrice."""

    __slots__ = ()

    family = socket.SocketType.family  # type: ignore[assignment]
    type = socket.SocketType.type  # type: ignore[assignment]

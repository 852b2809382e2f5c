"""What a supervisor leaves for the release that takes its place. Every later one must read it."""

import json
import os
from typing import Self

from pydantic import BaseModel, ValidationError
from xxhash import xxh3_64_hexdigest

from config.fixed import Fixed
from config.settings import Settings
from config.showing import show_settings
from proxy.supervisor.errors import StartError
from proxy.supervisor.release import RELEASE
from proxy.supervisor.workers.sockets import Listening, Sockets

# It also covers the messages of ipc/messages.py.
FORMAT = 1
# Names the descriptor of a file that holds it.
VARIABLE = "_RINGPROXY_HANDOVER"


class HandedSocket(BaseModel):
    fd: int
    address: str
    is_given: bool


class HandedPool(BaseModel):
    state: str  # the stored document
    oldest_epoch: int  # of any write that the workers may have open
    etcd_trouble: str | None
    is_whole: bool  # The journal has every node's cursor, so only its repeats are outstanding.


class Handover(BaseModel):
    format: int = FORMAT
    release: str = RELEASE
    schema_version: int  # of the SQLite files
    fixed: Fixed
    settings_digest: str
    config: str  # the file's content in hex, so that what has been checked is what is used
    via: str
    sockets: list[HandedSocket]
    pools: dict[str, HandedPool]
    workers: dict[int, int] = {}  # by process id, the socket on which each takes descriptors
    spawners: list[int] = []

    @classmethod
    def take(cls) -> Self | None:
        """The one that this process has been left, if any. Raise StartError if it won't do."""
        if (fd := os.environ.pop(VARIABLE, None)) is None:
            return None
        with open(int(fd), "rb") as file:
            try:
                handover = cls.model_validate_json(file.read())
            except ValidationError:
                handover = None
        if handover is None or handover.format != FORMAT:
            raise StartError(f"{RELEASE} cannot take over from the running release; restart")
        return handover

    def held_sockets(self) -> Sockets:
        return Sockets(Listening(each.fd, each.address, each.is_given) for each in self.sockets)


def digest_of(settings: Settings) -> str:
    """A digest of the settings. Old workers that have other ones should not keep their clients."""
    shown = json.dumps(show_settings(settings), sort_keys=True)
    return xxh3_64_hexdigest(shown.encode())

"""What a set of settings needs of the machine, all of which is had before any is used."""

import os
import secrets
import ssl
from dataclasses import dataclass

from config.settings import Settings
from proxy.ipc.config import WorkerConfig
from proxy.net.tls import server_context
from proxy.supervisor import host
from proxy.supervisor.errors import StartError
from proxy.supervisor.tls import client_context, read_certificate
from proxy.supervisor.worker_config import worker_config
from proxy.supervisor.workers.sockets import Listening, Sockets


@dataclass(frozen=True)
class Setup:
    settings: Settings
    sockets: Sockets
    worker_config: WorkerConfig
    worker_count: int
    file_limit: int
    admin_tls: ssl.SSLContext | None
    admin_token: str | None

    @property
    def admin_sockets(self) -> list[Listening]:
        return self.sockets.by_address[str(self.settings.admin.listen)]


def set_up(settings: Settings, held: Sockets, via: str) -> Setup:
    """Raise StartError if a port or a file cannot be had. The `held` sockets are used again."""
    count, file_limit = settings.workers or host.available_cpus(), host.raise_file_limit()
    config = worker_config(settings, file_limit, via.encode())
    tls = settings.admin.tls
    admin_tls = server_context((read_certificate("admin.tls", tls),)) if tls else None
    if (etcd := settings.state.etcd) and (etcd.ca_file or etcd.tls):
        client_context("state.etcd", etcd.ca_file, etcd.tls)
    token = admin_token(settings)
    wanted = {
        setting: (address, 1 if setting == "admin.listen" else count)
        for setting, address in settings.addresses.items()
    }
    return Setup(settings, held.successor(wanted), config, count, file_limit, admin_tls, token)


def admin_token(settings: Settings) -> str | None:
    """The token that calls need. Beyond loopback there is always one: it is made if need be."""
    if settings.admin.token:
        return settings.admin.token.get_secret_value()
    if settings.admin.listen.is_loopback:
        return None
    path = settings.state.token_path
    try:
        with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            os.fchmod(file.fileno(), 0o600)
            file.seek(0)
            if not (token := file.read().strip()):
                token = secrets.token_urlsafe(32)
                file.write(token + "\n")
    except (OSError, UnicodeError) as error:
        raise StartError(f"admin.token is not set, and {path} cannot hold one: {error}") from None
    return token

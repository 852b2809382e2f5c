"""The TLS files that the settings name, loaded early so that a bad one stops the start."""

import logging
import ssl
from pathlib import Path

from config.sections import TlsSettings
from config.settings import Settings
from proxy.net.tls import ServerTls, verifying_context
from proxy.supervisor.errors import StartError
from proxy.supervisor.worker_config import certificate_of

log = logging.getLogger(__name__)


class Certificates:
    def __init__(self, settings: Settings) -> None:
        self.listener = _load("tls", settings.tls)
        self.admin = _load("admin.tls", settings.admin.tls)
        if ca_file := settings.upstream.ca_file:
            client_context("upstream.ca_file", ca_file)

    def reload(self) -> bool:
        """Read the certificates again. Return whether the workers should too."""
        _reload("admin.tls", self.admin)
        return _reload("tls", self.listener)


def client_context(
    setting: str, ca_file: Path | None, own: TlsSettings | None = None
) -> ssl.SSLContext:
    files = str(ca_file)
    try:
        context = verifying_context(ca_file)
        if own:
            files = f"{own.cert} and {own.key}"
            context.load_cert_chain(own.cert, own.key, password="")
    except OSError as error:
        raise StartError(f"{setting}: cannot use {files}: {explain_tls(error)}") from None
    return context


def explain_tls(error: OSError) -> str:
    if not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    if error.reason == "KEY_VALUES_MISMATCH":
        return "the key does not belong to the certificate"
    return "not in PEM format, or protected by a password"


def _load(setting: str, tls: TlsSettings | None) -> ServerTls | None:
    if (certificate := certificate_of(tls)) is None:
        return None
    try:
        return ServerTls(certificate)
    except OSError as error:
        files = f"{certificate.chain} and {certificate.key}"
        raise StartError(f"{setting}: cannot use {files}: {explain_tls(error)}") from None


def _reload(setting: str, tls: ServerTls | None) -> bool:
    if tls is None:
        return False
    try:
        tls.reload()
    except OSError as error:
        log.error("%s: keeping the old certificate: %s", setting, explain_tls(error))
        return False
    log.info("%s: reloaded the certificate", setting)
    return True

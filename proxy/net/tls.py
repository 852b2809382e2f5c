"""The certificate of a listener, and the checking of those of servers."""

import ssl
from dataclasses import dataclass
from pathlib import Path


def verifying_context(ca_file: Path | None) -> ssl.SSLContext:
    """Raise OSError if the file cannot be used."""
    context = ssl.create_default_context(cafile=ca_file)
    # Python 3.13 sets both flags. Its strictness refuses a CA from plain `openssl req -x509`.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


@dataclass(frozen=True)
class Certificate:
    chain: Path
    key: Path

    def server_context(self) -> ssl.SSLContext:
        """Raise OSError if the files cannot be used."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Without a password, OpenSSL would ask on the terminal for that of an encrypted key.
        context.load_cert_chain(self.chain, self.key, password="")
        context.set_alpn_protocols(["http/1.1"])
        return context


class ServerTls:
    """A server's TLS context whose certificate can be replaced while it serves."""

    def __init__(self, certificate: Certificate) -> None:
        self._certificate = certificate
        self.context = self._current = certificate.server_context()
        self.context.sni_callback = self._choose

    def reload(self) -> None:
        """Raise OSError, and keep the old certificate, if the files cannot be used."""
        self._current = self._certificate.server_context()

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._current

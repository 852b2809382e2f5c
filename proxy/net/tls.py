"""The certificate of a listener, and the checking of those of servers."""

import ssl
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from proxy.net.files import nameless_file


def verifying_context(ca_file: Path | None) -> ssl.SSLContext:
    """Raise OSError if the file cannot be used."""
    context = ssl.create_default_context(cafile=ca_file)
    # Python 3.13 sets both flags. Its strictness refuses a CA from plain `openssl req -x509`.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


@dataclass(frozen=True)
class Certificate:
    """The files' contents, so that a worker which starts later gets what was checked."""

    chain: bytes
    key: bytes = field(repr=False)
    names: tuple[str, ...] = ()  # in lower case

    def context(self) -> ssl.SSLContext:
        """Raise OSError if it cannot be used."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with nameless_file(self.chain) as chain, nameless_file(self.key) as key:
            # Without a password, OpenSSL would ask on the terminal for that of an encrypted key.
            context.load_cert_chain(f"/dev/fd/{chain.fileno()}", f"/dev/fd/{key.fileno()}", "")
        context.set_alpn_protocols(["http/1.1"])
        return context


# A reload that changes no certificate keeps the context, and so its clients' sessions.
@lru_cache(maxsize=256)
def server_context(certificates: tuple[Certificate, ...]) -> ssl.SSLContext:
    """It gives each client the certificate for the name that it asks for, or else the first."""
    first = certificates[0].context()
    if len(certificates) > 1:
        first.sni_callback = _Chooser(certificates).choose
    return first


class _Chooser:
    def __init__(self, certificates: tuple[Certificate, ...]) -> None:
        self._certificates = certificates
        self._numbers: dict[str, int] = {}
        for number, certificate in enumerate(certificates):
            for name in certificate.names:
                self._numbers.setdefault(name, number)
        self._contexts: dict[int, ssl.SSLContext] = {}  # Each is loaded when first asked for.

    def choose(self, connection: Any, asked: str | None, _: object) -> None:
        name = (asked or "").lower().removesuffix(".")
        wildcard = "*." + name.partition(".")[2]
        if number := self._numbers.get(name, self._numbers.get(wildcard, 0)):
            if number not in self._contexts:
                self._contexts[number] = self._certificates[number].context()
            connection.context = self._contexts[number]

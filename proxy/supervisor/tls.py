"""The TLS files that the settings name, loaded early so that a bad one stops the start."""

import ssl
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from config.sections import TlsSettings
from proxy.net.tls import Certificate, verifying_context
from proxy.supervisor.errors import StartError

MAX_FILE_BYTES = 1 << 20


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


def read_certificate(setting: str, tls: TlsSettings) -> Certificate:
    try:
        certificate = Certificate(_read(tls.cert), _read(tls.key))
        certificate.context()
    except OSError as error:
        files = f"{tls.cert} and {tls.key}"
        raise StartError(f"{setting}: cannot use {files}: {explain_tls(error)}") from None
    return certificate


def read_certificates(setting: str, listed: Sequence[TlsSettings]) -> tuple[Certificate, ...]:
    """Where there is a choice, each has its names."""
    if len(listed) < 2:
        return tuple(read_certificate(setting, tls) for tls in listed)
    return tuple(_named(f"{setting}[{n}]", tls) for n, tls in enumerate(listed))


def _named(setting: str, tls: TlsSettings) -> Certificate:
    from cryptography import x509  # It is large, and most proxies have no need of it.

    certificate = read_certificate(setting, tls)
    try:
        leaf = x509.load_pem_x509_certificate(certificate.chain)
        try:
            alternatives = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName)
            names = alternatives.value.get_values_for_type(x509.DNSName)
        except x509.ExtensionNotFound:
            common = leaf.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
            names = [str(attribute.value) for attribute in common]
    except (ValueError, x509.DuplicateExtension, x509.InvalidVersion) as error:
        raise StartError(f"{setting}: cannot read the names in {tls.cert}: {error}") from None
    return replace(certificate, names=tuple(name.lower() for name in names))


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_FILE_BYTES)

"""X.509 as etcd's TLS library judges it. Only public parts ever get here.

The library is slow to load, so the first pass that reads a certificate loads it, and not the start of the function.
"""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fleetmend.core.values import stamp

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

Chain = Sequence["Certificate"]


def read(text: str) -> list[Certificate]:
    """Base64 DER, separated by commas. A file with one damaged certificate counts as having none."""
    from cryptography import x509

    try:
        return [x509.load_der_x509_certificate(base64.b64decode(part)) for part in text.split(",") if part]
    except ValueError:
        return []


def as_text(chain: Chain) -> str:
    """The reverse of `read`."""
    from cryptography.hazmat.primitives.serialization import Encoding

    return ",".join(base64.b64encode(certificate.public_bytes(Encoding.DER)).decode() for certificate in chain)


def fingerprint(certificate: Certificate) -> str:
    from cryptography.hazmat.primitives.hashes import SHA256

    return certificate.fingerprint(SHA256()).hex()


def public_key(certificate: Certificate) -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    der = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return base64.b64encode(der).decode()


def expiry(certificate: Certificate) -> float:
    return certificate.not_valid_after_utc.timestamp()


def out_of_date(certificate: Certificate, now: float) -> str:
    if now < (start := certificate.not_valid_before_utc.timestamp()):
        return f"is not valid before {stamp(start)}"
    return f"expired at {stamp(expiry(certificate))}" if now >= expiry(certificate) else ""


def unusable(certificate: Certificate, *, as_client: bool = True) -> str:
    """Where a port checks its callers, a member is both a server and a client, with one certificate."""
    from cryptography import x509
    from cryptography.x509.oid import ExtendedKeyUsageOID

    for value in (extension.value for extension in certificate.extensions):
        if isinstance(value, x509.KeyUsage) and not value.digital_signature:
            return "lacks the key usage digitalSignature"
        if isinstance(value, x509.ExtendedKeyUsage) and ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE not in value:
            needed = {"serverAuth": ExtendedKeyUsageOID.SERVER_AUTH}
            if as_client:
                needed["clientAuth"] = ExtendedKeyUsageOID.CLIENT_AUTH
            if missing := [name for name, usage in needed.items() if usage not in value]:
                return f"lacks the key usage {missing[0]}"
    return ""


def covers(certificate: Certificate, host: str) -> bool:
    """Whether it is valid for this host name or address."""
    from cryptography import x509

    names: set[str] = set()
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            names.update(str(name.value).lower() for name in extension.value)
    wildcard = "*." + host.lower().partition(".")[2]
    return host.lower() in names or wildcard in names


def verifies(chain: Chain, trusted: Chain, now: float | None) -> bool:
    """Whether the first certificate leads to a trusted one, through the others. With no time, dates do not count."""
    leaf, *rest = chain
    if leaf in trusted:
        return True
    return any(
        _issued(leaf, issuer)
        and (now is None or not out_of_date(issuer, now))
        and verifies([issuer, *(other for other in rest if other != issuer)], trusted, now)
        for issuer in (*trusted, *rest)
    )


def _issued(certificate: Certificate, issuer: Certificate) -> bool:
    from cryptography import x509
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm

    try:
        certificate.verify_directly_issued_by(issuer)
        return issuer.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.ExtensionNotFound):
        return False

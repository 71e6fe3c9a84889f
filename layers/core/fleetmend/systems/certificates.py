"""X.509 as etcd's TLS library judges it. Only public parts ever get here."""

import base64
from collections.abc import Sequence

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509 import Certificate
from cryptography.x509.oid import ExtendedKeyUsageOID

from fleetmend.core.values import stamp

Chain = Sequence[Certificate]


def read(text: str) -> list[Certificate]:
    """Base64 DER, separated by commas. A file with one damaged certificate counts as having none."""
    try:
        return [x509.load_der_x509_certificate(base64.b64decode(part)) for part in text.split(",") if part]
    except ValueError:
        return []


def public_key(certificate: Certificate) -> str:
    der = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return base64.b64encode(der).decode()


def expiry(certificate: Certificate) -> float:
    return certificate.not_valid_after_utc.timestamp()


def out_of_date(certificate: Certificate, now: float) -> str:
    if now < (start := certificate.not_valid_before_utc.timestamp()):
        return f"is not valid before {stamp(start)}"
    return f"expired at {stamp(expiry(certificate))}" if now >= expiry(certificate) else ""


def unusable(certificate: Certificate) -> str:
    """A member is both a server and a client, with one certificate."""
    for value in (extension.value for extension in certificate.extensions):
        if isinstance(value, x509.KeyUsage) and not value.digital_signature:
            return "lacks the key usage digitalSignature"
        if isinstance(value, x509.ExtendedKeyUsage) and ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE not in value:
            needed = {"serverAuth": ExtendedKeyUsageOID.SERVER_AUTH, "clientAuth": ExtendedKeyUsageOID.CLIENT_AUTH}
            if missing := [name for name, usage in needed.items() if usage not in value]:
                return f"lacks the key usage {missing[0]}"
    return ""


def covers(certificate: Certificate, host: str) -> bool:
    """Whether it is valid for this host name or address."""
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
    try:
        certificate.verify_directly_issued_by(issuer)
        return issuer.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.ExtensionNotFound):
        return False

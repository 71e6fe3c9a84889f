"""What can be told from an address without calling it."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from fleetmend.core.errors import UsageError

_PARTS = re.compile(r"(?P<scheme>\w+://)?(?:[^/?#]*@)?(?P<rest>[^?#@]*)(?:[?#][^@]*)?")
_PRIVATE_DOMAINS = (".internal", ".local", ".consul")


def without_credentials(address: str, what: str) -> str:
    """Leaves out a user, a password, a query and a fragment."""
    found = _PARTS.fullmatch(address)
    if not found:  # An @ after a / or a ? leaves it open which part is the secret.
        raise UsageError(f"{what} seems to hold a password. Give only the host, as in https://HOST:PORT.")
    return (found["scheme"] or "") + found["rest"]


def host_of(address: str) -> str:
    return (urlsplit(address).hostname or "").rstrip(".")


def _ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        parsed = ip_address(host)
    except ValueError:
        return None
    return parsed.ipv4_mapped or parsed if isinstance(parsed, IPv6Address) else parsed


def is_this_machine(address: str) -> bool:
    host = host_of(address)
    if ip := _ip(host):
        return ip.is_loopback or ip.is_unspecified
    return host.rpartition(".")[2] == "localhost"


def looks_private(address: str) -> bool:
    host = host_of(address)
    if ip := _ip(host):
        return not ip.is_global
    return "." not in host or host.startswith("internal-") or host.endswith(_PRIVATE_DOMAINS)

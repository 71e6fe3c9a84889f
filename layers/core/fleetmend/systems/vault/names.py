"""Looks up the hosts that raft has for its peers, within a bound on time."""

import ipaddress
import socket
import threading
import time
from collections.abc import Collection, Mapping, Sequence

LOOKUP_SECONDS = 2
_NO_SUCH_NAME = (socket.EAI_NONAME, socket.EAI_NODATA)


def addresses_of(hosts: Collection[str]) -> Mapping[str, Sequence[str]]:
    """A name that does not exist has no addresses. One about which DNS gave no answer is left out."""
    found: dict[str, Sequence[str]] = {host: [host] for host in hosts if _is_an_address(host)}

    def look_up(name: str) -> None:
        try:
            records = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            if isinstance(error, socket.gaierror) and error.errno in _NO_SUCH_NAME:
                found[name] = []
            return
        # A host with both kinds of address is still one host, and EC2 is asked by the first kind.
        preferred = [record for record in records if record[0] == socket.AF_INET] or records
        found[name] = sorted({str(record[4][0]) for record in preferred})

    # A lookup cannot be interrupted, and a pool's threads would keep the process from ending.
    lookups = [threading.Thread(target=look_up, args=(name,), daemon=True) for name in set(hosts) - found.keys()]
    deadline = time.monotonic() + LOOKUP_SECONDS
    for lookup in lookups:
        lookup.start()
    for lookup in lookups:
        lookup.join(max(deadline - time.monotonic(), 0))
    return found.copy()


def _is_an_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True

"""A Salt master, through its host script: over SSM or SSH, or run here when the command is on the master."""

import base64
import json
import math
import re
import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from fleetmend.core.errors import RemoteError
from fleetmend.core.remote import HostScript, inflated
from fleetmend.systems.calls import each
from fleetmend.systems.remote.local import Local

MASTER_SCRIPT = HostScript(name="salt", package=__name__, shell="on_master.sh", program="on_master.py")
MINION_SCRIPT = HostScript(name="salt-minion", package=__name__, shell="on_minion.sh")

Run = Callable[[Mapping[str, object]], str]
UNUSABLE = "unusable"
"""What `Master.delete` gives as the fingerprint of a key whose file is bad."""
ONLY_DENIED = "denied"
"""What it gives if the accepted key has gone, and the denied key that was to go with it has not."""


class BadKey(NamedTuple):
    """A key file that is empty, unreadable or not a key."""

    name: str
    state: str
    """`accepted`, `pending`, `rejected` or `denied`."""
    why: str

    def __str__(self) -> str:
        return f"the {self.state} key {self.name!r} cannot be used: {self.why}"


class KeyListing(NamedTuple):
    """A master's keys and state."""

    keys: dict[str, str]
    """The fingerprints of the accepted keys that can be used."""
    rotating: bool
    """A rotation has been asked for and not yet made."""
    running: bool
    version: str
    bad_keys: tuple[BadKey, ...] = ()
    digests: Mapping[str, str] = MappingProxyType({})
    """Like `keys`, but the same on every master: a fingerprint depends on Salt's version and its `hash_type`."""
    denied: Mapping[str, str] = MappingProxyType({})
    """For those of `keys` under whose name the master has denied another key: that one's digest, or `UNUSABLE`."""

    def unusable(self) -> dict[str, BadKey]:
        """The accepted keys that are missing from `keys`."""
        return {bad.name: bad for bad in self.bad_keys if bad.state == "accepted"}


class Listing(NamedTuple):
    """The first four fields of a `KeyListing`, which released programs unpack."""

    keys: dict[str, str]
    rotating: bool
    running: bool
    version: str


class _Page(NamedTuple):
    """As much of a result as fits in one command's output."""

    text: str
    total_size: int
    """The length of the whole result."""


class Master:
    """One master. Each call runs the script once, and reads its result in pages."""

    def __init__(self, run: Run, directory: str) -> None:
        self._run = run
        self._directory = directory

    def listing(self) -> KeyListing:
        """The details are asked for, since an earlier client fails on them. An earlier document leaves them out."""
        found = self._call("keys", {"details": True})
        bad_keys = [BadKey(_printable(name), state, why) for name, state, why in found.get("bad_keys", ())]
        keys = {}
        for name, fingerprint in found["keys"].items():
            if name == _printable(name):
                keys[name] = fingerprint
            else:  # Salt fails every ping that names it.
                bad_keys.append(BadKey(_printable(name), "accepted", "its name is not UTF-8"))
        return KeyListing(
            keys=keys,
            rotating=found["rotating"],
            running=found["running"],
            version=found["version"],
            bad_keys=tuple(bad_keys),
            digests=dict(zip(sorted(found["keys"]), found.get("digests", ()), strict=False)),
            denied={name: digest for name, digest in found.get("denied", {}).items() if name in keys},
        )

    def keys(self) -> Listing:
        return Listing(*self.listing()[:4])

    def ping(self, ids: Sequence[str], timeout: float) -> dict[str, list[str]]:
        """The addresses of each minion that answered. A minion can report anything, so the rest is dropped."""
        answers = self._call("ping", {"ids": ids, "timeout": timeout})
        return {name: list(filter(_is_address, answers[name])) for name in ids if name in answers}

    def delete(self, keys: Mapping[str, str], denied: Mapping[str, str] = MappingProxyType({})) -> dict[str, str]:
        """Deletes those that still have the given fingerprint, with one rotation. Returns those that remain.

        A `denied` key goes only with the accepted key of its name, and only if it still has the given digest.
        """
        both = {name: [fingerprint, denied[name]] for name, fingerprint in keys.items() if name in denied}
        return dict(self._call("delete", {**keys, **both}))

    def _call(self, operation: str, argument: object) -> Any:
        packed = base64.b64encode(zlib.compress(json.dumps(argument).encode())).decode()
        common = {"Operation": operation, "Directory": self._directory, "Marker": secrets.token_hex(8)}

        def page(number: int) -> _Page:
            output = self._run(common | {"Page": number, "Argument": packed if number == 0 else "-"})
            size, _, text = output.partition("\n")
            if not size.strip().isdecimal() or not text.strip():
                raise RemoteError("the master's output was cut short or garbled")
            return _Page(text=text.strip(), total_size=int(size))

        first = page(0)
        page_count = math.ceil(first.total_size / len(first.text))
        pages = [first, *each(page, range(1, page_count))]
        return json.loads(inflated("".join(part.text for part in pages)))


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _is_address(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[0-9.]{7,15}", value))


def run_here(parameters: Mapping[str, object]) -> str:
    """Runs the master's script on this host."""
    return Local(MASTER_SCRIPT).run("", parameters)

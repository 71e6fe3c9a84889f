"""The doctor's check of each Salt master: it lists the keys."""

from collections.abc import Collection
from functools import partial

from fleetmend.core.checks import Examiner, Finding
from fleetmend.core.model import Request
from fleetmend.fixes.salt.fix import SaltWake, build
from fleetmend.fixes.shared.probes import offline_hosts


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    for fix in build(doctor.context, Request()):
        doctor.check(f"salt {fix.cluster}", "master", partial(_master, fix))


def _master(fix: SaltWake) -> Finding:
    if finding := offline_hosts(fix.connection.transport, [fix.connection.instance()]):
        return finding
    listing = fix.master.listing()
    if not listing.running:
        return Finding("failed", "the master is not running", "start salt-master")
    found = f"Salt {listing.version}, {len(listing.keys)} accepted keys"
    if listing.bad_keys:
        named = "; ".join(map(str, listing.bad_keys[:5]))
        detail = f"{found}, {len(listing.bad_keys)} bad key files: {named}"
        return Finding("warning", detail, "restore or remove those files")
    return Finding("ok", found)

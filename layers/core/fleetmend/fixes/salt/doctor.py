"""The doctor's check of each Salt master: it lists the keys."""

from collections.abc import Collection
from functools import partial

from fleetmend.core.checks import Examiner, Finding
from fleetmend.core.model import Request
from fleetmend.core.wording import counted
from fleetmend.fixes.salt.conclusion import NO_OPT_INS_WITHOUT_EC2
from fleetmend.fixes.salt.fix import SaltWake, wake_ups
from fleetmend.fixes.salt.masters import has_ec2
from fleetmend.fixes.shared.probes import offline_hosts


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    for fix in wake_ups(doctor.context, Request()):
        doctor.check(f"salt {fix.cluster}", "master", partial(_master, fix))
        if not has_ec2(fix.config, doctor.context):
            doctor.check(f"salt {fix.cluster}", "without EC2", partial(_without_ec2, fix))


def _without_ec2(fix: SaltWake) -> Finding:
    if fix.config.delete_keys or fix.config.restart_minions:
        remedy = "turn delete_keys and restart_minions off, or set AWS_REGION if the minions are on EC2"
        return Finding("warning", NO_OPT_INS_WITHOUT_EC2, remedy)
    return Finding("ok", "minions are woken, and the silent ones named; no key can be proven dead")


def _master(fix: SaltWake) -> Finding:
    if finding := offline_hosts(fix.connection.transport, [fix.connection.instance()]):
        return finding
    listing = fix.master.listing()
    if not listing.running:
        return Finding("failed", "the master is not running", "start salt-master")
    found = f"Salt {listing.version}, {counted(len(listing.keys), 'accepted key')}"
    if listing.bad_keys:
        named = "; ".join(map(str, listing.bad_keys[:5]))
        detail = f"{found}, {counted(len(listing.bad_keys), 'bad key file')}: {named}"
        return Finding("warning", detail, "restore or remove those files")
    if listing.denied:
        named = ", ".join(map(repr, sorted(listing.denied)[:5]))
        detail = f"{found}, {len(listing.denied)} with a denied key of the same name: {named}"
        return Finding("warning", detail, "if such a host was rebuilt, delete both keys with `salt-key -d`")
    return Finding("ok", found)

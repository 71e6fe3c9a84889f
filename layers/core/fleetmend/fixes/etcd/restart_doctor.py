"""The doctor's check of each etcd cluster: it inspects every member, as a roll would."""

from collections.abc import Collection
from functools import partial

from fleetmend.core.checks import Examiner, Finding
from fleetmend.core.model import Request
from fleetmend.fixes.etcd.checks import faults
from fleetmend.fixes.etcd.fix import EtcdRestart, build
from fleetmend.fixes.shared.probes import offline_hosts


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    for fix in build(doctor.context, Request()):
        doctor.check(f"etcd {fix.cluster}", "members", partial(_members, fix))


def _members(fix: EtcdRestart) -> Finding:
    instances = fix.members()
    if exempt := [instance.id for instance in instances if instance.ignored]:
        remedy = "remove the tag, or no member is restarted"
        return Finding("warning", f"{exempt[0]} is exempt by fleetmend=ignore", remedy)
    if finding := offline_hosts(fix.etcd.ssm, [instance.id for instance in instances]):
        return finding
    fix.hosts.require_ca_files(fix.hosts.dependants(instances))
    members = fix.etcd.inspect(instances, roll="")
    unhealthy = [member.not_healthy for member in members if not member.healthy]
    if problems := [*faults(members, fix.context.clock()), *unhealthy]:
        remedy = "correct it on that member; `fleetmend plan etcd-restart` lists every fault"
        return Finding("failed", problems[0], remedy)
    if stuck := next((member for member in members if member.cannot_restart), None):
        return Finding("warning", f"{stuck} could not be restarted for a new CA", stuck.cannot_restart)
    files = "valid files" if members[0].sides else "no certificate files"
    return Finding("ok", f"{len(members)} healthy, with {files}; etcd {members[0].status.get('version')}")

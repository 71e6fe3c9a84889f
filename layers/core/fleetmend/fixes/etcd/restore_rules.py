"""When a member's old files must not go back, because they would not work now or at somebody's next restart."""

from collections.abc import Mapping
from typing import NamedTuple

from fleetmend.fixes.etcd import trust
from fleetmend.fixes.etcd.seen import AbsentHost, SeenCluster
from fleetmend.fixes.etcd.state import Backup, Files, State
from fleetmend.systems import certificates
from fleetmend.systems.certificates import Chain
from fleetmend.systems.etcd import Member

COMMITTED = "something may already trust the new CA alone"


class _Commitment(NamedTuple):
    """A certificate and a CA file that a dependant or a member may have moved to."""

    chain: Chain
    ca: Chain


def unseen_member(backup: Backup, state: State, seen: SeenCluster) -> AbsentHost | None:
    """Whether old files are safe depends on every member. Only a step that did not work goes back regardless."""
    if backup.member in seen.absent:
        return seen.absent[backup.member]
    if not seen.member(backup.member) or state.is_of_the_interrupted_step(backup):
        return None
    return next(iter(seen.absent.values()), None)


def objection(backup: Backup, state: State, seen: SeenCluster) -> str:
    """Why this backup must not be restored. Ask `unseen_member` first."""
    member = seen.member(backup.member)
    if not member:
        return "its host is gone"
    if backup.has_certificate and f"{state.roll}-{backup.epoch}" in member.unfinished and _has_mismatched_key(member):
        return ""  # Any whole pair is better.
    if backup.before is None:
        return _objection_to_first_release_backup(backup, state, seen)
    if backup.has_certificate and (why := _objection_to_old_certificate(backup.before, member, state, seen)):
        return why
    if backup.has_ca:
        return _objection_to_old_ca_file(backup.before, member, state, seen)
    return ""


def _objection_to_old_certificate(old: Mapping[str, Files], member: Member, state: State, seen: SeenCluster) -> str:
    chains = {port: certificates.read(files.chain) for port, files in old.items()}
    commitments = _commitments(member, state)
    for chain in chains.values():
        if fault := certificates.out_of_date(chain[0], seen.now):
            return f"the old certificate {fault}"
        if not all(certificates.verifies(chain, new.ca, seen.now) for new in commitments):
            return COMMITTED
    return trust.distrust_of(chains, member, seen.members, seen.now)


def _objection_to_old_ca_file(old: Mapping[str, Files], member: Member, state: State, seen: SeenCluster) -> str:
    cas = {port: certificates.read(files.ca) for port, files in old.items() if files.ca}
    new_chains = [new.chain for new in _commitments(member, state) if new.chain]
    if "client" in cas and not all(certificates.verifies(chain, cas["client"], seen.now) for chain in new_chains):
        return "a dependant may already have a certificate of the new CA"
    if unknown := [other for other in seen.members if not cas.keys() <= other.sides.keys()]:
        return f"nothing shows which certificate {unknown[0]} uses"
    if shut_out := trust.shut_out_by(cas, seen.members, seen.now):
        return f"the old CA file does not cover the certificate that {shut_out} uses"
    return ""


def _objection_to_first_release_backup(backup: Backup, state: State, seen: SeenCluster) -> str:
    """It did not note the old files. It kept one backup until it committed, under epoch 0, and another from then on."""
    if state.committed and (backup.epoch == 0 or backup.has_certificate):
        return COMMITTED
    peer_ports = [member.sides["peer"] for member in trust.with_peer_tls(seen.members)]
    old_cas = {frozenset(side.live.ca) - frozenset(side.wanted.ca) for side in peer_ports}
    members_differ = len(old_cas) > 1
    if backup.has_certificate and members_differ:
        return COMMITTED
    staying = [other for other in state.backups if other.has_certificate and other.fate == "left"]
    return f"{staying[0]} stays" if staying and backup.epoch == 0 else ""


def _has_mismatched_key(member: Member) -> bool:
    live = [side.live for side in member.sides.values()]
    return any(not files.chain or certificates.public_key(files.chain[0]) != files.key for files in live)


def _commitments(member: Member, state: State) -> list[_Commitment]:
    if state.committed and not state.committed_to and member.first_side:  # The first release never staged twice.
        staged = member.first_side.wanted
        return [_Commitment(chain=staged.chain, ca=staged.ca)]
    return [
        _Commitment(chain=certificates.read(files.chain), ca=certificates.read(files.ca))
        for files in state.committed_to
    ]

"""A roll leaves the source's CAs alone in each CA file. This names any other that goes, such as a CA for clients."""

from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.state import State
from fleetmend.systems import certificates


def noting(state: State, seen: SeenCluster) -> State:
    """Only until the first new certificate is installed: from then on, the old CA would look like one of them."""
    if any(backup.has_certificate for backup in state.backups):
        return state
    sides = [side for member in seen.members for side in member.sides.values()]
    in_use = [[*side.live.chain, *side.live.ca] for side in sides]
    dropped = [ca for side in sides for ca in side.live.ca if ca not in side.wanted.ca]
    unused = [ca for ca in dropped if not any(certificates.verifies(chain, [ca], None) for chain in in_use)]
    without_repeats = list(dict.fromkeys([*certificates.read(state.other_cas), *unused]))
    return state.changed(other_cas=certificates.as_text(without_repeats))


def warnings(state: State, seen: SeenCluster) -> list[str]:
    wanted = [side.wanted.ca for member in seen.members for side in member.sides.values()]
    return [
        f"this roll drops the CA {ca.subject.rfc4514_string()} (SHA-256 {certificates.fingerprint(ca)[:16]}), "
        "which issued no member's certificate, so its clients lose access. To keep it, add it to the source's CA file"
        for ca in certificates.read(state.other_cas)
        if not all(ca in cas for cas in wanted)
    ]

"""The doctor's checks of each etcd cluster's seats."""

from collections.abc import Collection
from functools import partial

from fleetmend.core.checks import Examiner, Finding
from fleetmend.core.errors import RemoteError
from fleetmend.systems.etcd.seats import EtcdSeats

_HOW_TO_GET_IN = (
    "install etcdctl on the members, or set `enable-grpc-gateway: true` in etcd's config file. With user auth, "
    "the common name of each member's certificate must be a user with the role root, and etcdctl is needed"
)


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    """The need `removal` is for freeing a seat, and `leaving` for handing over the leadership."""
    for config in doctor.context.config.etcd:
        seats, subject = EtcdSeats(config, doctor.context), f"etcd {config.name}"
        only_reports = bool(seats.removal_is_off) and "leaving" not in needs
        if (
            not doctor.check(subject, "seats", partial(_seats, seats, only_reports=only_reports))
            or not seats.has_a_leader
        ):
            continue
        if "removal" in needs:
            doctor.check(subject, "removal", partial(_removal, seats))
        if "leaving" in needs:
            doctor.check(subject, "hand-over", partial(_hand_over, seats))


def _seats(seats: EtcdSeats, *, only_reports: bool) -> Finding:
    """Where nothing but a report hangs on the seats, a fault is a warning, as it is in a sweep."""
    try:
        reading = seats.read()
    except RemoteError as error:
        if not only_reports:
            raise
        return Finding("warning", str(error), "correct that, or dead members are not reported")
    if not reading.leader:
        remedy = "restore the quorum, and see that the leader's host can be asked"
        return Finding("warning" if only_reports else "failed", "no leader", remedy)
    if silent := [peer for peer in reading.peers if not peer.life]:
        commands = "; ".join(map(seats.removal_command, silent))
        found = "; ".join(f"{peer.name} {peer.doubt}" for peer in silent)
        return Finding("warning", found, f"start it or, if it is gone for good, run: {commands}")
    if doubted := [f"{peer.name} {peer.doubt}" for peer in reading.peers if peer.doubt]:
        return Finding(
            "warning", "; ".join(doubted), "no drain counts on it; see etcd's log, and its host's tags and agent"
        )
    return Finding("ok", f"{len(reading.peers)} healthy; the leader is {reading.leader.name}")


def _removal(seats: EtcdSeats) -> Finding:
    if seats.removal_is_off:
        return Finding("ok", "a dead member is only reported; `members: remove` turns removal on")
    if why := seats.why_changes_would_fail():
        return Finding("failed", why, _HOW_TO_GET_IN)
    return Finding("ok", "a terminated host's member can be removed")


def _hand_over(seats: EtcdSeats) -> Finding:
    if why := seats.why_changes_would_fail():
        return Finding("warning", f"a leader's exit may cause an election: {why}", _HOW_TO_GET_IN)
    return Finding("ok", "the leadership can be moved")

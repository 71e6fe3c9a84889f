"""Whether a new host may go into service."""

from dataclasses import dataclass, field

from fleetmend.fixes.lifecycle.join.seen import JoinSeen, Place, Role
from fleetmend.fixes.shared.participant import Membership
from fleetmend.fixes.shared.raft import Raft


@dataclass(frozen=True)
class Verdict:
    """Whether the host may go into service, and why or why not."""

    may_pass: bool
    why: str
    warnings: list[str] = field(default_factory=list)


def verdict_on(seen: JoinSeen, *, is_overdue: bool) -> Verdict:
    if seen.request.notice == "warming":
        return Verdict(True, "it is launched into the warm pool, and is held when it leaves that")
    survey = seen.survey
    if seen.problem or survey is None:
        return Verdict(False, seen.problem)
    if not survey.settled:
        return Verdict(True, f"no other host of {survey.group} is in service or leaving, so it is among the first")

    joined, reasons, warnings = [], [], []
    for key, place in survey.places.items():
        if place.standing == "outside":
            continue
        if place.standing == "unknown" and survey.is_of_a_new_group:
            continue
        if place.standing == "unknown" and is_overdue:
            warnings.append(
                f"{seen.instance} was not checked in {place.cluster}, which gives no answer ({place.silence}). "
                f"No record shows a host of {survey.group} there."
            )
        elif key in seen.silences:
            reasons.append(f"{place.cluster} gives no answer ({seen.silences[key]})")
        elif _is_another_cluster(place, seen.views[key].raft):
            reasons.append(
                f"what answers as {place.cluster} has none of the servers that the other hosts of {survey.group} "
                "were seen with, so it is another cluster; has a new server bootstrapped its own?"
            )
        elif reason := _why_not_joined(place, seen.views[key].membership(seen.instance)):
            reasons.append(reason)
        else:
            joined.append(place.cluster)
    if reasons:
        return Verdict(False, "; ".join(reasons))
    if joined:
        return Verdict(True, f"it has joined {' and '.join(joined)}", warnings)
    return Verdict(True, f"no configured cluster is known to have another host of {survey.group}", warnings)


def role_of(membership: Membership) -> Role | None:
    """None for a host that the cluster knows only as dead."""
    if membership.is_server:
        return "server and client" if membership.is_client else "server"
    return "client" if membership.is_client else None


def _is_another_cluster(place: Place, raft: Raft) -> bool:
    """A look at a client may not have read the raft."""
    return bool(place.servers and raft.seats) and raft.seat_at(place.servers) is None


def _why_not_joined(place: Place, membership: Membership | None) -> str:
    """Empty if the host is in this cluster what one of its group's settled hosts is."""
    if membership is None:
        return f"{place.cluster} does not know it"
    if membership.unready and not _is_back_in_its_seat(membership):
        return f"in {place.cluster}, {membership.unready}"
    role = role_of(membership)
    if place.roles and role not in (*place.roles, "server and client"):
        return f"in {place.cluster} it is a {role}, but each other host of its group is a {' or a '.join(place.roles)}"
    return ""


def _is_back_in_its_seat(membership: Membership) -> bool:
    """A voter from the warm pool counts as let go until its drain is undone, and that waits for this hook's answer."""
    seat = membership.seat
    return seat is not None and seat.released and seat.still_votes and not seat.doubt

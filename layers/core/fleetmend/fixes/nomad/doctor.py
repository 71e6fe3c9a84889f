"""The doctor's checks of each Nomad cluster."""

import uuid
from collections.abc import Callable, Collection
from functools import partial

from fleetmend.core.checks import Examiner, Finding
from fleetmend.core.errors import RemoteError
from fleetmend.fixes.shared.probes import check_reach
from fleetmend.systems.nomad import PRUNES_SINCE, Nomad, oldest_build


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    """A fix may need the `management` token."""
    manage = "management" in needs
    for config in doctor.context.config.nomad:
        nomad = Nomad(config, doctor.context.references, manage=manage)
        subject = f"nomad {config.name}"
        if not check_reach(doctor, subject, config, nomad.leader):
            continue
        doctor.check(subject, "version", partial(_version, nomad))
        for right, call in _harmless_calls(nomad).items():
            doctor.check(subject, right, partial(_right, call))
        if manage:
            raft = partial(nomad.call, "get", "operator", "raft", "configuration")
            remedy = "set management_token, to remove peers and hand over"
            doctor.check(subject, "management", partial(_right, raft, if_denied=remedy))


def _version(nomad: Nomad) -> Finding:
    build = oldest_build(nomad.members())
    text = ".".join(map(str, build))
    if build >= PRUNES_SINCE:
        return Finding("ok", text)
    detail = f"Nomad {text} cannot prune, so a dead server stays in the list of members as `left`"
    return Finding("warning", detail, f"upgrade Nomad to {'.'.join(map(str, PRUNES_SINCE))} or later")


def _harmless_calls(nomad: Nomad) -> dict[str, Callable[[], object]]:
    """One for each right. A write is tried on a name that does not exist."""
    nobody = str(uuid.uuid4())
    return {
        "node:write": lambda: nomad.purge(nobody),
        "agent:write": lambda: nomad.force_leave(nobody, prune=False),
        "operator:read": nomad.autopilot,
        "namespace:read-job": lambda: nomad.call("get", "allocations", namespace=nobody),
    }


def _right(call: Callable[[], object], *, if_denied: str = "") -> Finding:
    """Any answer but a 403 shows that the token has the right. With `if_denied`, its lack is only a warning."""
    try:
        call()
    except RemoteError as error:
        if error.status == 403 and if_denied:
            return Finding("warning", "denied to the token", if_denied)
        if error.status in (0, 403):
            raise
    return Finding("ok")

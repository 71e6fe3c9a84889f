"""Probes that the doctor's checks of several systems use."""

from collections.abc import Callable, Sequence

from fleetmend.core.checks import Examiner, Finding
from fleetmend.core.config import Endpoint
from fleetmend.core.remote import Transport
from fleetmend.systems.remote.ssh import Ssh


def check_reach(doctor: Examiner, subject: str, endpoint: Endpoint, leader: Callable[[], str]) -> bool:
    """Whether the cluster answers and has a leader, so that further checks make sense."""

    def reach() -> Finding:
        if found := leader():
            return Finding("ok", f"the leader is {found}")
        return Finding("failed", "it answers, but has no leader", "start its servers until a majority of them runs")

    def tls() -> Finding:
        if not endpoint.address.startswith("https:"):
            return Finding("warning", "plain HTTP", "use an https address, so that the token is not sent in the clear")
        if not endpoint.verify:
            return Finding("warning", "its certificate is not verified", "set ca_cert, and turn verify on")
        return Finding("ok", "verified")

    return doctor.check(subject, "reachable", reach) and doctor.check(subject, "TLS", tls)


def offline_hosts(transport: Transport, instances: Sequence[str]) -> Finding | None:
    unreachable = transport.unreachable(instances)
    if not unreachable:
        return None
    if isinstance(transport, Ssh):
        remedy = "make `ssh HOST` work with no prompt: its host key must be known, and sudo needs no password"
        return Finding("failed", "; ".join(unreachable.values()), remedy)
    remedy = "start its SSM agent, and give the instance the role AmazonSSMManagedInstanceCore"
    return Finding("failed", f"{', '.join(unreachable)} is not online in SSM", remedy)

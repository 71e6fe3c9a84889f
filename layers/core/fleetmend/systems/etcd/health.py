"""A member's status, member list and health, from whatever its etcd offers.

The gateway gives the first two, but a config file turns it off, and with user auth it refuses a certificate that has
a common name. /health, /metrics and the peer port's /members are always there, and ask for no user.
"""

import re

from fleetmend.core.model import Json
from fleetmend.systems.etcd.facts import Facts
from fleetmend.systems.etcd.layout import Layout
from fleetmend.systems.etcd.member import Handshake


def status(facts: Facts) -> Json:
    """In the gateway's form. By its metrics, a follower does not name its leader."""
    if "header" in (from_gateway := facts.json("status")):
        return from_gateway
    hex_id = _label(facts, "id", "server_id")
    applied, committed = _number(facts, "proposals_applied_total"), _number(facts, "proposals_committed_total")
    if not re.fullmatch("[0-9a-f]{1,16}", hex_id) or applied is None or committed is None:
        return {}
    member_id = str(int(hex_id, 16))
    return {
        "header": {"member_id": member_id},
        "version": _label(facts, "version", "server_version"),
        "leader": member_id if _number(facts, "is_leader") else "",
        "raftIndex": str(committed),
        "raftAppliedIndex": str(applied),
    }


def roster(facts: Facts) -> list[Json]:
    """In the gateway's form, which has the ids as text."""
    if from_gateway := facts.json("members").get("members"):
        return list(from_gateway)
    try:
        return [{**entry, "ID": str(entry["id"])} for entry in facts.json("peer.members")["members"]]
    except (LookupError, TypeError):
        return []


def ailment(facts: Facts, layout: Layout) -> str:
    """Why the member is not healthy. Empty if it is."""
    health = facts.json("health")
    if not facts.text("process"):
        return f"no etcd process was found: {layout.not_found}"
    if not health:
        return facts.text("problem") or _silence(facts, layout)
    if health.get("health") != "true":
        return _own_diagnosis(facts)
    if not status(facts):
        return f"neither the gateway nor {layout.health_url}/metrics gave its id and its raft index"
    if not facts.text("peer.handshake"):
        return facts.text("problem") or f"its peer port does not answer at {layout.peer.url}"
    # Otherwise a slow answer would read as an old certificate, which is a reason to restart.
    if unseen := [name for name, port in layout.ports.items() if port.files and not facts.text(f"{name}.served")]:
        return f"its {unseen[0]} port did not show its certificate in time"
    return ""


def _silence(facts: Facts, layout: Layout) -> str:
    if facts.text("client.handshake") == Handshake.REFUSED:
        return "its client port refuses the member's own certificate"
    return f"{layout.health_url}/health does not answer; after a start, etcd answers only once it has joined a quorum"


def _own_diagnosis(facts: Facts) -> str:
    reason = str(facts.json("health").get("reason", ""))  # From etcd 3.5.
    if "NOSPACE" in reason or facts.json("health.but-for-space").get("health") == "true":
        return "etcd has a NOSPACE alarm; compact and defragment it, then run `etcdctl alarm disarm`"
    if _number(facts, "has_leader") == 0:
        return "it has no leader, so it does not reach a majority of the voters"
    if reason:
        return f"etcd says: {reason[:200]}"
    return "/health says so, although it has a leader; see `etcdctl alarm list`, and etcd's log for a slow disk"


def _number(facts: Facts, metric: str) -> int | None:
    """Prometheus writes a large number as 1.2345678e+07."""
    found = (re.fullmatch(rf"etcd_server_{metric} ([0-9.]+(e\+[0-9]+)?)", line) for line in facts.all("metric"))
    return next((int(float(match[1])) for match in found if match), None)


def _label(facts: Facts, metric: str, label: str) -> str:
    found = (re.match(rf'etcd_server_{metric}{{{label}="([^"]*)"', line) for line in facts.all("metric"))
    return next((match[1] for match in found if match), "")

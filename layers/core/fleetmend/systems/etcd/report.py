"""Reads what on_member.sh prints after an inspection and after a restore."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.systems import certificates
from fleetmend.systems.etcd import health
from fleetmend.systems.etcd.commands import Left, Restoration
from fleetmend.systems.etcd.facts import Facts
from fleetmend.systems.etcd.layout import Layout, Port
from fleetmend.systems.etcd.member import Admission, CaFile, Handshake, Material, Member, Side, Source


def read_member(instance: Instance, output: str, layout: Layout, peers: Mapping[str, str]) -> Member:
    """`peers` has the peer URL of each other member, by its instance id."""
    facts = Facts.unpacked(output)
    if not facts.has("digest"):
        raise RemoteError(f"the inspection of {instance.id} is incomplete")
    source = Source(material=_material(facts, "source"), digest=facts.text("source.digest"))
    ailment = health.ailment(facts, layout)
    return Member(
        instance=instance,
        process=facts.text("process"),
        digest=facts.text("digest"),
        problems=facts.all("problem"),
        sides={name: _side(facts, name, port) for name, port in layout.ports.items() if port.files},
        healthy=not ailment,
        ailment=ailment,
        status=health.status(facts),
        roster=health.roster(facts),
        admissions={peer: _admission(facts, url) for peer, url in peers.items()},
        staged_digest=facts.text("staged.digest"),
        source=source if source.digest else None,
        source_problem=facts.text("source.problem"),
        finished=frozenset(facts.all("finished")),
        unfinished=frozenset(facts.all("unfinished")),
        cannot_restart=layout.cannot_restart,
        advertised={name: list(map(str, port.advertised)) for name, port in layout.ports.items()},
    )


def unknown_member(instance: Instance, layout: Layout) -> Member:
    """One whose files and ports could not be found out."""
    return Member(
        instance=instance,
        process="",
        digest="",
        problems=[layout.problem],
        sides={},
        healthy=False,
        ailment=layout.problem,
        status={},
        roster=[],
    )


def _material(facts: Facts, name: str) -> Material:
    return Material(
        chain=certificates.read(facts.text(f"{name}.cert")),
        key=facts.text(f"{name}.key"),
        ca=certificates.read(facts.text(f"{name}.ca")),
    )


def _side(facts: Facts, name: str, port: Port) -> Side:
    return Side(
        live=_material(facts, name),
        wanted=_material(facts, "staged" if facts.has("staged.ca") else name),
        served=certificates.read(facts.text(f"{name}.served")),
        handshake=Handshake(facts.text(f"{name}.handshake")),
        stale=facts.has(f"{name}.stale") and port.ca_file == CaFile.LOADED,
        ca_file=port.ca_file,
    )


def _admission(facts: Facts, url: str) -> Admission:
    live = Handshake(facts.text(f"live@{url}"))
    gets_another = facts.has("staged.ca") and facts.text("peer.cert") not in ("", facts.text("staged.cert"))
    return Admission(live=live, wanted=Handshake(facts.text(f"staged@{url}")) if gets_another else live)


def without_early_refusals(member: Member, members: Sequence[Member]) -> Member:
    """etcd sends the same alert for an issuer that it does not trust yet as for a name that it never allows.

    So the alert of a peer that has not loaded the staged certificate's CA reads as UNKNOWN: see `Admission.wanted`.
    """
    own = member.sides.get("peer")
    if not own or not own.wanted.chain or own.wanted.chain == own.live.chain:
        return member
    admissions = dict(member.admissions)
    for other in members:
        admission = admissions.get(other.instance.id)
        port = other.sides.get("peer")
        trusted = port and not port.stale and certificates.verifies(own.wanted.chain, port.live.ca, None)
        if admission and admission.wanted == Handshake.REFUSED and not trusted:
            admissions[other.instance.id] = replace(admission, wanted=Handshake.UNKNOWN)
    return replace(member, admissions=admissions)


def read_restoration(output: str) -> Restoration:
    facts = Facts(output)
    return Restoration(restored=facts.all("restored"), left={path: why for why in Left for path in facts.all(why)})

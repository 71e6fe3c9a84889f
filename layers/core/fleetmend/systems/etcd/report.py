"""Reads what on_member.sh prints: one fact to a line, a name and then its value."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Json
from fleetmend.core.remote import inflated
from fleetmend.systems import certificates
from fleetmend.systems.etcd.commands import Left, Restoration
from fleetmend.systems.etcd.member import Admission, Handshake, Material, Member, Side, Source


class _Facts:
    def __init__(self, text: str) -> None:
        parts = (line.partition(" ") for line in text.splitlines())
        self._lines = [(name, value.strip()) for name, _, value in parts]

    def all(self, name: str) -> list[str]:
        return list(dict.fromkeys(value for found, value in self._lines if found == name))

    def has(self, name: str) -> bool:
        return bool(self.all(name))

    def text(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def json(self, name: str) -> Json:
        try:
            return dict(json.loads(self.text(name)))
        except (ValueError, TypeError):
            return {}

    def material(self, name: str) -> Material:
        return Material(
            chain=certificates.read(self.text(f"{name}.cert")),
            key=self.text(f"{name}.key"),
            ca=certificates.read(self.text(f"{name}.ca")),
        )

    def side(self, name: str) -> Side:
        return Side(
            live=self.material(name),
            wanted=self.material("staged" if self.has("staged.ca") else name),
            served=certificates.read(self.text(f"{name}.served")),
            handshake=Handshake(self.text(f"{name}.handshake")),
            stale=self.has(f"{name}.stale"),
        )

    def admission(self, endpoint: str) -> Admission:
        live = Handshake(self.text(f"live@{endpoint}"))
        if not self.has("staged.ca") or self.text("staged.cert") == self.text("peer.cert"):
            return Admission(live=live, wanted=live)
        return Admission(live=live, wanted=Handshake(self.text(f"staged@{endpoint}")))


def read_member(instance: Instance, output: str, peers: Mapping[str, str]) -> Member:
    """`peers` has the peer endpoint of each other member, by its instance id."""
    facts = _Facts(inflated(output).decode(errors="replace"))
    if not facts.has("digest"):
        raise RemoteError(f"the inspection of {instance.id} is incomplete")
    status = facts.json("status")
    sides = {port: facts.side(port) for port in ("client", "peer")}
    answers = "header" in status and sides["peer"].handshake != Handshake.UNKNOWN
    source = Source(material=facts.material("source"), digest=facts.text("source.digest"))
    return Member(
        instance=instance,
        process=facts.text("process"),
        digest=facts.text("digest"),
        problems=facts.all("problem"),
        sides=sides,
        healthy=answers and facts.json("health").get("health") == "true",
        status=status,
        roster=facts.json("members").get("members", ()),
        admissions={peer: facts.admission(endpoint) for peer, endpoint in peers.items()},
        staged_digest=facts.text("staged.digest"),
        source=source if source.digest else None,
        source_problem=facts.text("source.problem"),
        finished=frozenset(facts.all("finished")),
        unfinished=frozenset(facts.all("unfinished")),
    )


def without_early_refusals(member: Member, members: Sequence[Member]) -> Member:
    """etcd sends the same alert for an issuer that it does not trust yet as for a name that it never allows.

    So the alert of a peer that has not loaded the staged certificate's CA reads as UNKNOWN: see `Admission.wanted`.
    """
    own = member.sides["peer"]
    if not own.wanted.chain or own.wanted.chain == own.live.chain:
        return member
    admissions = dict(member.admissions)
    for other in members:
        admission = admissions.get(other.instance.id)
        port = other.sides["peer"]
        trusted = not port.stale and certificates.verifies(own.wanted.chain, port.live.ca, None)
        if admission and admission.wanted == Handshake.REFUSED and not trusted:
            admissions[other.instance.id] = replace(admission, wanted=Handshake.UNKNOWN)
    return replace(member, admissions=admissions)


def read_restoration(output: str) -> Restoration:
    facts = _Facts(output)
    return Restoration(restored=facts.all("restored"), left={path: why for why in Left for path in facts.all(why)})

"""Drains and eligibility, by which work is kept off a client."""

from fleetmend.systems.nomad import Nomad


def start_drain(nomad: Nomad, node: str, *, seconds: float, label: str) -> None:
    """With 0 seconds, the drain has no deadline."""
    body = {"DrainSpec": {"Deadline": int(seconds * 1e9)}, "Meta": {"message": label}}
    nomad.call("put", "node", node, "drain", body=body)


def end_drain(nomad: Nomad, node: str, *, eligible: bool) -> None:
    nomad.call("put", "node", node, "drain", body={"DrainSpec": None, "MarkEligible": eligible})


def make_ineligible(nomad: Nomad, node: str) -> None:
    nomad.call("put", "node", node, "eligibility", body={"Eligibility": "ineligible"})

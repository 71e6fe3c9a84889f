"""Which instance each Salt minion runs on, and whether a silent one's host is gone."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleetmend.core.hosts import Instance, Node, instance_in
from fleetmend.core.ledger import Ledger
from fleetmend.core.testimony import Verdict
from fleetmend.core.witness import judge, look_for_absence
from fleetmend.fixes.context import Context


class Host(NamedTuple):
    verdict: Verdict
    instance: Instance | None
    """The instance that exists now, if the minion is known to run on it."""
    id: str


def addresses_of(answers: Mapping[str, Sequence[str]], context: Context) -> dict[str, str]:
    """Of the addresses that each minion reports, the one that is an instance's own."""
    valid = {name: [a for a in found if re.fullmatch(r"[\d.]{7,15}", str(a))] for name, found in answers.items()}
    several = {address for found in valid.values() if len(found) > 1 for address in found}
    held = {instance.address for instance in context.ec2.by_address(several)}
    own = {name: [a for a in found if len(found) == 1 or a in held] for name, found in valid.items()}
    return {name: found[0] for name, found in own.items() if len(found) == 1}


def silent_hosts(
    keys: Mapping[str, str], answers: Mapping[str, Sequence[str]], ledger: Ledger, context: Context
) -> dict[str, Host]:
    """Also brings the ledger up to date. A minion's identity is its key, since a replacement can take its name."""
    nodes = []
    known = {name: ledger.known.get(f"{name} {finger}") for name, finger in keys.items()}
    usual = {name: was.address for name, was in known.items() if was and was.address in answers.get(name, ())}
    addresses = usual | addresses_of({name: found for name, found in answers.items() if name not in usual}, context)
    for name, finger in keys.items():
        alive, was = name in answers, known[name]
        address = addresses.get(name, "") if alive else (was and was.address) or _address_in(name)
        nodes.append(
            Node(f"{name} {finger}", name, address, alive, "answering" if alive else "silent", instance_in(name))
        )
    survey = ledger.survey(nodes, (), context.ec2, context.clock())
    look_for_absence(survey, context.ec2, context.config.grace)
    hosts = {}
    for node in (node for node in nodes if not node.alive):
        bound, holders = survey.bindings[node.id].instance, survey.holders.get(node.address, [])
        instance = survey.instances.get(bound) if bound else holders[0] if len(holders) == 1 else None
        hosts[node.name] = Host(judge(survey, node, context.config.grace), instance, instance.id if instance else bound)
    return hosts


def _address_in(name: str) -> str:
    """EC2's own host names, such as ip-10-2-18-202.ec2.internal, are the usual minion ids there."""
    found = re.match(r"ip-(\d{1,3})-(\d{1,3})-(\d{1,3})-(\d{1,3})(\.|$)", name)
    return ".".join(found.groups()[:4]) if found else ""

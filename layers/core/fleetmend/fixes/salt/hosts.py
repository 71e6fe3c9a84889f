"""Which instance each Salt minion runs on, and what EC2 says about a silent one's host."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from fleetmend.core.context import Context
from fleetmend.core.hosts import Instance, Node, instance_in
from fleetmend.core.ledger import Binding, Ledger, Survey
from fleetmend.core.testimony import Testimony, Verdict, alive, unheard, weigh
from fleetmend.core.values import stamp
from fleetmend.core.witness import EXEMPT, exempted, look_for_absence, testimony_about
from fleetmend.fixes.salt.answers import Answer


class Host(NamedTuple):
    """A silent minion's host."""

    verdict: Verdict
    """Whether it is gone, by `testimony` and `doubt`. The masters' pings have yet to be weighed."""
    instance: Instance | None
    """The instance that exists now, if the minion is known to run on it."""
    id: str
    testimony: tuple[Testimony, ...] = ()
    doubt: Testimony | None = None
    """The minion's last answer may have come from another host. Only an approval sets this aside."""
    contested: bool = False
    """Its instance is terminated, but another one that may have its key holds its address."""


def addresses_of(answers: Mapping[str, Sequence[str]], context: Context) -> dict[str, str]:
    """Of the addresses that each minion reports, the one that is an instance's own."""
    valid = {name: [a for a in found if re.fullmatch(r"[\d.]{7,15}", str(a))] for name, found in answers.items()}
    several = {address for found in valid.values() if len(found) > 1 for address in found}
    held = {instance.address for instance in context.provider.by_address(several)}
    own = {name: [a for a in found if len(found) == 1 or a in held] for name, found in valid.items()}
    return {name: found[0] for name, found in own.items() if len(found) == 1}


def bindings_of(keys: Mapping[str, str], ledger: Ledger) -> dict[str, Binding]:
    return {name: was for name, finger in keys.items() if (was := ledger.known.get(f"{name} {finger}"))}


def silent_hosts(
    keys: Mapping[str, str],
    answers: Mapping[str, Sequence[str]],
    ledger: Ledger,
    context: Context,
    last: Mapping[str, Answer] | None = None,
    deleting: bool = False,
) -> dict[str, Host]:
    """Also brings the ledger up to date. A minion's identity is its key, since a replacement can take its name.

    Where a minion's `last` answer is on record, that says which host it has, whatever its name says. If the
    caller is about to be `deleting` keys, proof is also checked against the costly listing of network interfaces.
    """
    last, known = last or {}, bindings_of(keys, ledger)
    unrecorded = {name: found for name, found in answers.items() if name not in last}
    usual = {name: was.address for name, was in known.items() if was.address in unrecorded.get(name, ())}
    addresses = usual | addresses_of({name: found for name, found in unrecorded.items() if name not in usual}, context)
    nodes, live = [], {address for found in answers.values() for address in found}
    for name, finger in keys.items():
        answering, was = name in answers, known.get(name)
        node = Node(
            f"{name} {finger}", name, address="", alive=answering, status="answering" if answering else "silent"
        )
        if name in last:
            ledger.known[node.id] = _binding_after(last[name], was, live, answering=answering)
            node.address = ledger.known[node.id].address
        else:
            node.address = addresses.get(name, "") if answering else (was and was.address) or _address_in(name)
            node.instance = instance_in(name)
        nodes.append(node)
    survey = ledger.survey(nodes, (), context.provider, context.clock())
    look_for_absence(survey, context.provider, context.config.grace)
    silent = [node for node in nodes if not node.alive]
    proven = any(survey.bindings[node.id].terminated for node in silent if node.name in last)
    if deleting and proven and not survey.interfaces:
        survey.interfaces = context.provider.interfaces()
    return {node.name: _host(survey, node, last.get(node.name), context.config.grace) for node in silent}


def displaced(hosts: Mapping[str, Host], last: Mapping[str, Answer], everyone: Mapping[str, Answer]) -> dict[str, str]:
    """The silent minions whose host has since answered with another key, each with the name that it answered to."""
    by_time = sorted(everyone.items(), key=lambda item: item[1].at)
    latest = {address: (answer.at, key) for key, answer in by_time for address in answer.addresses}
    found = {}
    for name, host in hosts.items():
        if host.instance and host.instance.address in latest:
            at, key = latest[host.instance.address]
            if at >= host.instance.since and (name not in last or at > last[name].at):
                found[name] = key.rpartition(" ")[0]
    return found


def _binding_after(answer: Answer, was: Binding | None, live: Collection[str], *, answering: bool) -> Binding:
    """What the ledger has learnt about a silence stands only if no answer has come since."""
    address = answer.address(was)
    instance = "" if answer.contested and address not in live else answer.instance
    same_host = was and (was.address, was.instance) == (address, instance)
    if was and same_host and not answering and (was.dead_since or 0) >= answer.at:
        return was
    exempt = answer.exempt if instance else answer.exempt or bool(was and was.tagged)
    return Binding(address, instance, tagged=exempt)


def _host(survey: Survey, node: Node, answer: Answer | None, grace: float) -> Host:
    bound, holders = survey.bindings[node.id].instance, survey.holders.get(node.address, [])
    instance = survey.instances.get(bound)
    if not bound and not answer and len(holders) == 1:
        instance = holders[0]
    testimony = (EXEMPT,) if exempted(survey, node) else tuple(testimony_about(survey, node, grace))
    if answer and survey.bindings[node.id].terminated and node.address not in survey.live:
        testimony += tuple(_from_new_holders(survey, node, answer))
    verdict, doubt = weigh(testimony), None
    if verdict.removes and answer and not answer.instance:
        doubt = unheard(f"{verdict.why}, but it answered at {stamp(answer.at)} from a host that EC2 did not show")
        verdict = weigh([*testimony, doubt])
    objections = [said for said in testimony if said.word == "alive" and said is not EXEMPT]
    return Host(
        verdict,
        instance,
        id=instance.id if instance else bound,
        testimony=testimony,
        doubt=doubt,
        contested=bool(survey.bindings[node.id].terminated and objections),
    )


def _from_new_holders(survey: Survey, node: Node, answer: Answer) -> Iterator[Testimony]:
    """A replacement can get the address and the key, and start its minion much later."""
    for holder in survey.holders.get(node.address, ()):
        if holder.id != answer.instance:
            yield alive(f"{answer.instance} is terminated, but {holder.id} now holds {node.address}")
    for interface in survey.interfaces.get(node.address, ()):
        if answer.at < interface.since:
            yield unheard(f"silent, but {interface.id} has taken {node.address} since its last answer")


def _address_in(name: str) -> str:
    """EC2's own host names, such as ip-10-2-18-202.ec2.internal, are the usual minion ids there."""
    found = re.match(r"ip-(\d{1,3})-(\d{1,3})-(\d{1,3})-(\d{1,3})(\.|$)", name)
    return ".".join(found.groups()[:4]) if found else ""

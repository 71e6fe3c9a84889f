"""Which instance each Salt minion runs on, and what EC2 says about a silent one's host."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from fleetmend.core.context import Context
from fleetmend.core.hosts import Instance, Node, Subnet, instance_in
from fleetmend.core.ledger import Binding, Ledger, Survey
from fleetmend.core.testimony import Testimony, Verdict, alive, unheard, weigh
from fleetmend.core.values import stamp
from fleetmend.core.witness import EXEMPT, exempted, look_for_absence, testimony_about
from fleetmend.fixes.salt.answers import Answer, minion_of


class Host(NamedTuple):
    """A silent minion's host."""

    verdict: Verdict
    """Whether it is gone, by `testimony` and `doubt`. The masters' pings have yet to be weighed."""
    instance: Instance | None
    """The instance that exists now, if the minion is known to run on it."""
    id: str
    testimony: tuple[Testimony, ...] = ()
    doubt: Testimony | None = None
    """The minion's key may be on a host that EC2 does not show. Only an approval sets this aside."""
    contested: bool = False
    """Its instance is terminated, but another one that may have its key holds its address."""


def silent_hosts(
    keys: Mapping[str, str],
    answers: Mapping[str, Sequence[str]],
    ledger: Ledger,
    context: Context,
    *,
    last_answers: Mapping[str, Answer] | None = None,
    other_sources: Mapping[str, Instance] | None = None,
    deleting: bool = False,
) -> dict[str, Host]:
    """The host of each minion that is not among this wake-up's `answers`. Also brings the ledger up to date.

    Where a minion's last answer is on record, that says which host it has, whatever its name says. If the
    caller is about to be `deleting` keys, proof is also checked against the costly listing of network interfaces.
    `other_sources` is what EC2 shows of the instances that the keys answered from before.
    """
    last_answers = last_answers or {}
    grace = context.config.grace
    nodes = _as_nodes(keys, answers=answers, last_answers=last_answers, ledger=ledger, context=context)
    survey = ledger.survey(nodes, (), context.provider, context.clock())
    look_for_absence(survey, context.provider, grace)
    silent = [node for node in nodes if not node.alive]
    proven = any(survey.bindings[node.id].terminated for node in silent if node.name in last_answers)
    if deleting and proven and not survey.interfaces:
        survey.interfaces = context.provider.interfaces()
    hosts = {node.name: _host(survey, node, last_answers.get(node.name), grace) for node in silent}
    may_go = [name for name, host in hosts.items() if name in last_answers and (host.verdict.removes or host.doubt)]
    if not survey.subnets and any(last_answers[name].sources.unplaced for name in may_go):
        survey.subnets = context.provider.subnets()
    for name in may_go:
        hosts[name] = _with_other_sources(hosts[name], last_answers[name], other_sources or {}, survey.subnets)
    return hosts


def _with_other_sources(host: Host, answer: Answer, shown: Mapping[str, Instance], subnets: Sequence[Subnet]) -> Host:
    """The last answer may have been a clone's, with the original still there."""
    if objections := list(_from_other_sources(answer, shown, subnets)):
        testimony = (*host.testimony, *objections)
        return host._replace(verdict=weigh(testimony), testimony=testimony, doubt=None)
    unseen = _unseen_sources(answer)
    if unseen and not host.doubt:
        doubt = unheard(f"{host.verdict.why}, but its key has also answered from {unseen}, which EC2 does not show")
        return host._replace(verdict=weigh([*host.testimony, doubt]), doubt=doubt)
    return host


def _from_other_sources(
    answer: Answer, shown: Mapping[str, Instance], subnets: Sequence[Subnet]
) -> Iterator[Testimony]:
    """What no approval sets aside."""
    for source in answer.other_sources():
        if instance := shown.get(source):
            yield alive(f"silent, but its key has also answered from {source}, which is {instance.state}")
    for earlier in answer.sources.unplaced:
        in_ec2 = any(subnet.holds(address) for subnet in subnets for address in earlier.addresses)
        if earlier.addresses and not in_ec2:
            yield unheard(
                f"silent, but its key has also answered from {_host_at(earlier.addresses)}, "
                "which is in no subnet of the configured accounts"
            )


def _unseen_sources(answer: Answer) -> str:
    """Names the other hosts that may have the key. Empty if there are none."""
    unseen = [*answer.other_sources(), *(_host_at(earlier.addresses) for earlier in answer.sources.unplaced)]
    if answer.sources.incomplete:
        unseen.append("more hosts than are kept on record")
    return ", ".join(unseen)


def _host_at(addresses: Sequence[str]) -> str:
    return f"a host at {' or '.join(addresses)}" if addresses else "a host that gave no address"


def _host(survey: Survey, node: Node, answer: Answer | None, grace: float) -> Host:
    binding = survey.bindings[node.id]
    testimony = [EXEMPT] if exempted(survey, node) else testimony_about(survey, node, grace)
    if answer and binding.terminated and node.address not in survey.live:
        testimony += _from_new_holders(survey, node, answer)

    verdict = weigh(testimony)
    doubt = None
    if verdict.removes and answer and not answer.instance:
        doubt = unheard(f"{verdict.why}, but it answered at {stamp(answer.at)} from a host that EC2 did not show")
        verdict = weigh([*testimony, doubt])

    instance = survey.instances.get(binding.instance)
    holders = survey.holders.get(node.address, [])
    if not binding.instance and not answer and len(holders) == 1:
        instance = holders[0]
    may_be_alive = any(said.word == "alive" and said is not EXEMPT for said in testimony)
    return Host(
        verdict=verdict,
        instance=instance,
        id=instance.id if instance else binding.instance,
        testimony=tuple(testimony),
        doubt=doubt,
        contested=bool(binding.terminated) and may_be_alive,
    )


def _from_new_holders(survey: Survey, node: Node, answer: Answer) -> Iterator[Testimony]:
    """A replacement can get the address and the key, and start its minion much later."""
    for holder in survey.holders.get(node.address, ()):
        if holder.id != answer.instance:
            yield alive(f"{answer.instance} is terminated, but {holder.id} now holds {node.address}")
    for interface in survey.interfaces.get(node.address, ()):
        if answer.at < interface.since:
            yield unheard(f"silent, but {interface.id} has taken {node.address} since its last answer")


def replacements(
    hosts: Mapping[str, Host], *, last_answers: Mapping[str, Answer], all_answers: Mapping[str, Answer]
) -> dict[str, str]:
    """The silent minions whose host has since answered with another key, each with the name that it answered to."""
    oldest_first = sorted(all_answers, key=lambda key: all_answers[key].at)
    last_key_at = {address: key for key in oldest_first for address in all_answers[key].addresses}
    replaced_by = {}
    for name, host in hosts.items():
        if host.instance and host.instance.address in last_key_at:
            key = last_key_at[host.instance.address]
            answered_at = all_answers[key].at
            from_this_instance = answered_at >= host.instance.since
            after_its_own = name not in last_answers or answered_at > last_answers[name].at
            if from_this_instance and after_its_own:
                replaced_by[name] = minion_of(key)
    return replaced_by


def bindings_of(keys: Mapping[str, str], ledger: Ledger) -> dict[str, Binding]:
    """What the ledger has for these keys, by the minion's name."""
    node_ids = {name: _node_id(name, fingerprint) for name, fingerprint in keys.items()}
    return {name: ledger.known[node_id] for name, node_id in node_ids.items() if node_id in ledger.known}


def _node_id(name: str, fingerprint: str) -> str:
    """A minion's identity is its key, since a replacement can take its name."""
    return f"{name} {fingerprint}"


def _as_nodes(
    keys: Mapping[str, str],
    *,
    answers: Mapping[str, Sequence[str]],
    last_answers: Mapping[str, Answer],
    ledger: Ledger,
    context: Context,
) -> list[Node]:
    """The minions as the ledger takes them. Also sets the ledger's host for each one that has a last answer."""
    bindings = bindings_of(keys, ledger)
    not_on_record = {name: reported for name, reported in answers.items() if name not in last_answers}
    own_addresses = _own_addresses(not_on_record, bindings, context)
    live_addresses = {address for reported in answers.values() for address in reported}
    nodes = []
    for name, fingerprint in keys.items():
        answering = name in answers
        binding = bindings.get(name)
        status = "answering" if answering else "silent"
        node = Node(id=_node_id(name, fingerprint), name=name, address="", alive=answering, status=status)
        if name in last_answers:
            ledger.known[node.id] = _binding_after(last_answers[name], binding, live_addresses, answering=answering)
            node.address = ledger.known[node.id].address
        else:
            node.instance = instance_in(name)
            if answering:
                node.address = own_addresses.get(name, "")
            elif binding and binding.address:
                node.address = binding.address
            else:
                node.address = _address_in(name)
        nodes.append(node)
    return nodes


def _binding_after(
    answer: Answer, before: Binding | None, live_addresses: Collection[str], *, answering: bool
) -> Binding:
    """What the ledger has learnt about a silence stands only if no answer has come since."""
    address = answer.likely_address(before)
    instance = "" if answer.contested and address not in live_addresses else answer.instance
    if before is None:
        return Binding(address, instance, tagged=answer.exempt)
    same_host = before.address == address and before.instance == instance
    silent_ever_since = not answering and (before.dead_since or 0) >= answer.at
    if same_host and silent_ever_since:
        return before
    # An exemption stands until EC2 shows that the key is on an instance which has none.
    return Binding(address, instance, tagged=answer.exempt or (before.tagged and not instance))


def _own_addresses(
    answers: Mapping[str, Sequence[str]], bindings: Mapping[str, Binding], context: Context
) -> dict[str, str]:
    """Like `addresses_of`, but EC2 is not asked about a minion that still reports the ledger's address."""
    same = {name: binding.address for name, binding in bindings.items() if binding.address in answers.get(name, ())}
    return same | addresses_of({name: reported for name, reported in answers.items() if name not in same}, context)


def addresses_of(answers: Mapping[str, Sequence[str]], context: Context) -> dict[str, str]:
    """Of the addresses that each minion reports, the one that is an instance's own."""
    valid = {name: list(filter(_looks_like_ipv4, reported)) for name, reported in answers.items()}
    ambiguous = {address for addresses in valid.values() if len(addresses) > 1 for address in addresses}
    held = {instance.address for instance in context.provider.by_address(ambiguous)}
    own = {}
    for name, addresses in valid.items():
        candidates = addresses if len(addresses) == 1 else [address for address in addresses if address in held]
        if len(candidates) == 1:
            own[name] = candidates[0]
    return own


def _looks_like_ipv4(reported: object) -> bool:
    return bool(re.fullmatch(r"[\d.]{7,15}", str(reported)))


def _address_in(name: str) -> str:
    """EC2's own host names, such as ip-10-2-18-202.ec2.internal, are the usual minion ids there."""
    found = re.match(r"ip-(\d{1,3})-(\d{1,3})-(\d{1,3})-(\d{1,3})(\.|$)", name)
    return ".".join(found.groups()[:4]) if found else ""

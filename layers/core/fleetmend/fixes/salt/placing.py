"""Asks EC2 which instance each answer came from, and what has become of those instances."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from fleetmend.core.hosts import Instance, Provider, instance_in
from fleetmend.core.ledger import Binding
from fleetmend.fixes.salt.answers import Answer
from fleetmend.fixes.salt.sources import Source, Unplaced


class _Question(NamedTuple):
    """Which instance did this answer of this minion come from?"""

    minion: str
    answer: Unplaced


def with_instances(
    answers: Mapping[str, Answer], bindings: Mapping[str, Binding], provider: Provider
) -> dict[str, Answer]:
    """The same answers by name. Each key's last answer and its earlier ones are placed, if EC2 allows that now."""
    completed = {name: _with_what_is_known(name, answer, bindings.get(name)) for name, answer in answers.items()}
    last = {_Question(name, answer.as_unplaced()) for name, answer in completed.items() if not answer.instance}
    earlier = {_Question(name, one) for name, answer in completed.items() for one in answer.sources.unplaced}

    # A host of containers reports many addresses, so the likely one is tried first, and alone.
    likely = {asked: (completed[asked.minion].likely_address(bindings.get(asked.minion)),) for asked in last}
    instances = _by_address(likely, provider)

    left = (last | earlier) - instances.keys()
    untried = {asked: asked.answer.addresses for asked in left if asked.answer.addresses != likely.get(asked)}
    instances |= _by_address(untried, provider)
    instances |= _by_name([asked for asked in left if not asked.answer.addresses], provider)

    for asked, instance in sorted(instances.items(), key=lambda item: item[0]):
        answer = completed[asked.minion]
        if asked in last:
            answer = answer._replace(
                addresses=[instance.address], instance=instance.id, exempt=instance.ignored, contested=False
            )
        source = Source(instance=instance.id, address=instance.address, at=asked.answer.at)
        sources = answer.sources.without(asked.answer.addresses).with_placed([source])
        completed[asked.minion] = answer._replace(sources=sources)
    return completed


def _with_what_is_known(name: str, answer: Answer, binding: Binding | None) -> Answer:
    """What takes no call to EC2."""
    sources = answer.sources
    known = {source.instance for source in sources.placed}
    # The first release stored no answers, so only the ledger has the hosts that answered it.
    if binding and binding.address and binding.instance and binding.instance not in known:
        source = Source(instance=binding.instance, address=binding.address, at=0, terminated=bool(binding.terminated))
        sources = sources.with_placed([source])
    # An answer with no address is put down to the instance in the name.
    if instance_in(name) in known:
        sources = sources.without(())
    return answer._replace(sources=sources)


def other_sources_shown(answers: Mapping[str, Answer], provider: Provider) -> dict[str, Instance]:
    """What EC2 shows of the instances that these keys answered from before, by id."""
    ids = {source for answer in answers.values() for source in answer.other_sources()}
    return {instance.id: instance for instance in provider.by_id(ids)}


def with_terminations(
    answers: Mapping[str, Answer], shown: Mapping[str, Instance], bindings: Mapping[str, Binding]
) -> dict[str, Answer]:
    """Notes which sources are terminated, since EC2 shows that only for an hour."""
    terminated = {instance.id for instance in shown.values() if instance.state == "terminated"}
    terminated |= {binding.instance for binding in bindings.values() if binding.terminated}
    return {
        name: answer._replace(sources=answer.sources.with_terminated(terminated)) for name, answer in answers.items()
    }


def _by_address(to_try: Mapping[_Question, Collection[str]], provider: Provider) -> dict[_Question, Instance]:
    """For each answer, the one instance that held any of its addresses `to_try` at that time."""
    holders = defaultdict(list)
    for instance in provider.by_address({address for addresses in to_try.values() for address in addresses} - {""}):
        holders[instance.address].append(instance)
    instances = {}
    for asked, addresses in to_try.items():
        held_now = [holder for address in addresses for holder in holders[address]]
        held_then = [holder for holder in held_now if holder.since <= asked.answer.at]
        # Overlapping networks can give one address two holders, and then only the name can tell them apart.
        candidates = [holder for holder in held_then if holder.id == instance_in(asked.minion)] or held_then
        if len(candidates) == 1:
            instances[asked] = candidates[0]
    return instances


def _by_name(questions: Collection[_Question], provider: Provider) -> dict[_Question, Instance]:
    """For answers with no address: the instance in the minion's name, if that still runs after the answer."""
    named = {asked: instance_in(asked.minion) for asked in questions}
    shown = provider.by_id(set(named.values()) - {""})
    running = {instance.id: instance for instance in shown if instance.state == "running"}
    return {asked: running[instance] for asked, instance in named.items() if instance in running}

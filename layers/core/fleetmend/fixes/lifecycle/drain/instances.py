"""Asks EC2 about the hosts of many drains at once. Each is an invocation of its own, so they meet in the store."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from itertools import islice

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance, exempt
from fleetmend.core.state import Cell, take_turn, unpack
from fleetmend.fixes.nomad.participant import shared_addresses

TURNS = 2
"""Lookups in one second. Each makes two calls, and EC2 allows the whole account 20 a second."""
MOST = 200
"""Instances in one lookup, which is what one call takes."""
FRESH = 15
"""Seconds for which a question or an answer stands in the store."""


@dataclass(frozen=True)
class Described:
    """What EC2 says about one instance."""

    instance: Instance
    shared: Sequence[str] = ()
    """Its addresses that another instance has too."""
    doubt: str = ""
    """Why that is not known. They then all count as shared."""


def describe(context: Context, ids: Collection[str], *, own: bool) -> dict[str, Described]:
    """With `own`, the instances are in the caller's account and region, as those of its hooks and warnings are."""
    instances = context.provider.own(sorted(ids)) if own else context.provider.by_id(ids)
    try:
        shared = shared_addresses(instances, context.provider.by_address({a for i in instances for a in i.addresses}))
    except RemoteError as error:
        return {instance.id: Described(instance, instance.addresses, str(error)) for instance in instances}
    return {instance.id: Described(instance, sorted(shared.intersection(instance.addresses))) for instance in instances}


def describe_in_turn(context: Context, instance: str) -> Described | None:
    """Whoever gets a turn asks for all who wait. Each answer is used once. Raises while this one must wait."""
    store, now = context.store, context.clock()
    own = Cell(store, "lookup", instance)
    left = own.read()
    if left and "answer" in left and now - left["at"] < FRESH:
        own.change(lambda _: None)
        return Described(**left["answer"] | {"instance": Instance(**left["answer"]["instance"])})
    if not take_turn(store, "ec2", TURNS, now):
        own.write({"at": now}, now + FRESH)
        raise RemoteError("many hosts are leaving at once, so this one waits for its turn to ask EC2")
    stored = ((other, unpack(raw)) for other, raw in store.scan("lookup") if other != instance)
    waiting = (other for other, value in stored if "answer" not in value and now - value["at"] < FRESH)
    found = describe(context, [instance, *islice(waiting, MOST - 1)], own=True)
    for other in found.keys() - {instance}:
        answer = asdict(found[other])
        answer["instance"]["tags"] = {"fleetmend": "ignore"} if exempt(found[other].instance.tags) else {}
        Cell(store, "lookup", other).write({"at": now, "answer": answer}, now + FRESH)
    if left:
        own.change(lambda _: None)
    return found.get(instance)

"""Asks EC2 about the hosts of many drains and joins at once. Each is its own invocation, so they meet in the store."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance, exempt
from fleetmend.core.model import Json
from fleetmend.core.state import Cell, Store, take_turn, unpack
from fleetmend.fixes.lifecycle.addresses import addresses_shared_by

TURNS = 2
"""Lookups in one second. Each makes two calls, and EC2 allows the whole account 20 a second."""
MOST_INSTANCES = 200
"""Instances in one lookup, which is what one call takes."""
FRESH = 15
"""Seconds for which a question or an answer stands in the store."""


class NoTurnYet(RemoteError):
    """EC2 was not asked. A later pass gets a turn, or finds that another drain has asked for it."""


@dataclass(frozen=True)
class Ec2Answer:
    """What EC2 says about one instance."""

    instance: Instance
    shared: Sequence[str] = ()
    """Its addresses that another instance has too."""
    doubt: str = ""
    """Why that is not known. They then all count as shared."""


def describe(context: Context, ids: Collection[str], *, own: bool) -> dict[str, Ec2Answer]:
    """With `own`, the instances are in the caller's account and region, as those of its hooks and warnings are."""
    instances = context.provider.own(sorted(ids)) if own else context.provider.by_id(ids)
    try:
        shared = addresses_shared_by(instances, context)
    except RemoteError as error:
        return {instance.id: Ec2Answer(instance, shared=instance.addresses, doubt=str(error)) for instance in instances}
    return {
        instance.id: Ec2Answer(instance, shared=sorted(shared.intersection(instance.addresses)))
        for instance in instances
    }


def describe_in_turn(context: Context, instance: str) -> Ec2Answer | None:
    """Whoever gets a turn asks for all who wait. Each answer is used once. Raises while this one must wait."""
    store = context.store
    now = context.clock()
    own_cell = Cell(store, "lookup", instance)
    stored = own_cell.read()
    if stored and "answer" in stored and now - stored["at"] < FRESH:
        own_cell.change(lambda _: None)
        return _from_json(stored["answer"])
    if not take_turn(store, "ec2", TURNS, now):
        own_cell.write({"at": now}, now + FRESH)
        raise NoTurnYet("many hosts are leaving at once, so this one waits for its turn to ask EC2")
    others = islice(_others_that_wait(store, instance, now), MOST_INSTANCES - 1)
    found = describe(context, [instance, *others], own=True)
    for other in found.keys() - {instance}:
        Cell(store, "lookup", other).write({"at": now, "answer": _as_json(found[other])}, now + FRESH)
    if stored:
        own_cell.change(lambda _: None)
    return found.get(instance)


def _others_that_wait(store: Store, instance: str, now: float) -> Iterator[str]:
    for other, raw in store.scan("lookup"):
        if other == instance:
            continue
        stored = unpack(raw)
        if "answer" not in stored and now - stored["at"] < FRESH:
            yield other


def _as_json(answer: Ec2Answer) -> Json:
    """Of the tags, only the exemption is stored."""
    stored = asdict(answer)
    stored["instance"]["tags"] = {"fleetmend": "ignore"} if exempt(answer.instance.tags) else {}
    return stored


def _from_json(stored: Json) -> Ec2Answer:
    fields: Json = stored | {"instance": Instance(**stored["instance"])}
    return Ec2Answer(**fields)

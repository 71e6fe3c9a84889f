"""What the store says against a roll that is about to begin: another roll has its group, or a cluster is another."""

from collections.abc import Collection, Sequence

from fleetmend.core.model import EVERY_CLUSTER
from fleetmend.core.state import Store, unpack
from fleetmend.core.work import Key, read_work
from fleetmend.fixes.lifecycle.origins import knows_any
from fleetmend.fixes.lifecycle.records import on_record
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.shared.participant import Participant


def objection_of_other_rolls(store: Store, own: Key, groups: Collection[str]) -> str:
    """Each of two rolls of one group would take the other's surplus for the group's own size."""
    for text, raw in store.scan("work", f"{own.fix}/"):
        fix, _, rest = text.partition("/")
        if fix != own.fix:
            break
        key = Key(fix, rest.rpartition("/")[0], subject="")
        work = read_work(key, unpack(raw), RollState)
        shared = [name for name in work.state.names if name in groups]
        if key != own and shared and not work.ended:
            where = "without Nomad" if key.cluster == EVERY_CLUSTER else f"in Nomad {key.cluster}"
            config = "" if key.cluster == EVERY_CLUSTER else ", with a config that has that cluster"
            return (
                f"a roll of {shared[0]} that began {where} is unfinished; go on with the config that it began with, "
                f"or end it first{config}: fleetmend cancel {work.run}"
            )
    return ""


def objection_of_the_sweeps(store: Store, participants: Sequence[Participant], seen: RollSeen) -> str:
    """A roll that began in the wrong cluster would see no vote on a host that has one."""
    views = {view.raft.lease: view for view in seen.views}
    for participant in (each for each in participants if each.key in views):
        for group in seen.groups.values():
            if knows_any(views[participant.key], group.instances):
                continue
            addresses = {address for host in seen.hosts(group.instances) for address in host.instance.addresses}
            if on_record(store, participant, group.instances, addresses):
                return (
                    f"the sweeps have seen hosts of {group.name} in {participant}, but the cluster at "
                    f"{participant.config.address} knows none of them; correct its address in the config. If they "
                    "have left it for good, roll with a config that does not have that cluster"
                )
    return ""

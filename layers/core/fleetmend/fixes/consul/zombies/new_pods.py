"""A last look at Kubernetes before a removal.

A new pod can register a dead namesake's id again, unchanged. No index moves in Consul, so no transaction notices.
"""

from collections.abc import Callable, Sequence

from fleetmend.core.context import Context
from fleetmend.core.listing import Listing
from fleetmend.core.model import Outcome, Scope
from fleetmend.core.pauses import Pauses
from fleetmend.fixes.consul.pods.witness import PodWitness
from fleetmend.fixes.consul.zombies.entries import Entry
from fleetmend.fixes.consul.zombies.witnesses import claim_key

LONGEST_LISTING = 10
"""Seconds. After a longer listing, the batch could outlive its lease."""


def kept_for_new_pods(
    entries: Sequence[Entry],
    pods: PodWitness,
    list_again: Callable[[], tuple[list[Listing], str]],
    context: Context,
    scope: Scope,
) -> dict[str, Outcome]:
    """The outcome of each target that must not go now."""
    reusable = {claim_key(entry): entry.target for entry in entries if _is_reusable(entry)}
    if not reusable or pods.failure or pods.answered - pods.asked > LONGEST_LISTING:
        return {}
    asked = context.clock()
    listings, failure = list_again()
    if objection := _objection_to_the_batch(context, scope, asked):
        return {entry.target: objection for entry in entries}
    newcomers = None if failure else pods.newcomers(listings, reusable)
    if newcomers is None:
        unheard = Outcome("failed", failure) if failure else Outcome("waiting", "the last listing of pods may be wrong")
        return {reusable[key]: unheard for key in pods.may_be_pods(reusable)}
    return {
        reusable[key]: Outcome("kept", f"the new pod {pod} may have registered it again")
        for key, pod in newcomers.items()
    }


def _is_reusable(entry: Entry) -> bool:
    """Whether a new pod could register the very same entry. A uid or an allocation's id is never used again."""
    return not entry.allocation and not (entry.pod and entry.pod.uid)


def _objection_to_the_batch(context: Context, scope: Scope, asked: float) -> Outcome | None:
    """The engine looked at the time and the pause before the listing."""
    if context.clock() - asked > LONGEST_LISTING:
        return Outcome("failed", f"Kubernetes took over {LONGEST_LISTING} s for the last listing of pods")
    pause = Pauses(context.store).reason(scope)
    return None if pause is None else Outcome("refused", pause)

"""Reads what a join's plan needs. An error of AWS or of a cluster is noted, and the plan waits it out."""

from collections.abc import Sequence
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.errors import NO_ANSWER, RemoteError, UsageError, explain
from fleetmend.fixes.lifecycle.join.seen import JoinSeen, Survey
from fleetmend.fixes.lifecycle.join.survey import Surveyor
from fleetmend.fixes.shared.participant import Participant
from fleetmend.systems.capacity import GROUP_TAG


class JoinReader:
    """It changes no cluster."""

    def __init__(self, context: Context, participants: Sequence[Participant]) -> None:
        self._context = context
        self._participants = participants

    def look(self, seen: JoinSeen, *, may_abandon: bool) -> JoinSeen:
        """Before a host is abandoned, every cluster is asked, and as if the host were leaving."""
        hook = seen.request.hook
        last = None
        try:
            group = hook.group if hook else self._group_of(seen.instance)
            surveyor = Surveyor(self._context, self._participants, group)
            last = surveyor.last()
            survey = surveyor.shared(seen.instance, hook, last) if hook else surveyor.afresh(seen.instance, last)
        except RemoteError as error:
            return replace(seen, survey=last, problem=explain(error))
        return self._with_clusters(replace(seen, survey=survey), survey, may_abandon=may_abandon)

    def _group_of(self, instance: str) -> str:
        found = self._context.provider.own([instance])
        if not found:
            raise UsageError(f"EC2 does not list {instance}; are the account and the region right?")
        if GROUP_TAG not in found[0].tags:
            raise UsageError(f"{instance} is in no Auto Scaling group, so nothing says which clusters it should join")
        return found[0].tags[GROUP_TAG]

    def _with_clusters(self, seen: JoinSeen, survey: Survey, *, may_abandon: bool) -> JoinSeen:
        if not survey.settled:
            return seen
        found = survey.newcomers[seen.instance]
        if found is None:
            return replace(seen, problem=f"EC2 does not list {seen.instance} yet")
        if survey.places.keys() != {participant.key for participant in self._participants}:
            return replace(seen, problem="the config's clusters have just changed")
        views = {}
        silences = {}
        at_work_in = []
        leaving = [seen.instance] if may_abandon else []
        for participant in self._participants:
            place = survey.places[participant.key]
            if place.silence:
                silences[participant.key] = place.silence
            elif place.standing == "inside" or may_abandon:
                try:
                    view = participant.look([found.instance], leaving=leaving, shared=found.shared)
                    if may_abandon and participant.runs_work(seen.instance, view):
                        at_work_in.append(str(participant))
                    views[participant.key] = view
                except NO_ANSWER as error:
                    silences[participant.key] = explain(error)
        return replace(
            seen, views=views, silences=silences, at_work_in=at_work_in, tagged_exempt=found.instance.ignored
        )

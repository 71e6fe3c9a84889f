"""The doctor's check of the lifecycle hooks: which groups lack one, and which have one that this stack cannot use."""

import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from fleetmend.core.checks import Examiner, Finding
from fleetmend.core.context import Context
from fleetmend.core.errors import NO_ANSWER, RemoteError
from fleetmend.core.hook_owner import HOOK_EVENTS, HookOwner
from fleetmend.core.model import Hook, Json, Transition
from fleetmend.fixes.lifecycle.participants import participants
from fleetmend.fixes.lifecycle.records import on_record
from fleetmend.systems.autoscaling import AutoScaling
from fleetmend.systems.aws import Trouble, trouble_behind

MOST_GROUPS = 100
"""Each group costs a call."""
HOSTS_OF_A_GROUP = 3
"""How many are looked for in the clusters."""
MOST_NAMED = 20
LEAST_HEARTBEAT_TIMEOUT = 240
"""Seconds, for a terminate hook. A pass sends its heartbeat first, and may then run for the function's 180."""


class _Kind(NamedTuple):
    check: str
    in_aws: str
    without_it: str


_KINDS: Mapping[Transition, _Kind] = {
    "terminate": _Kind("lifecycle hooks", "autoscaling:EC2_INSTANCE_TERMINATING", "hosts go without a drain"),
    "launch": _Kind("launch hooks", "autoscaling:EC2_INSTANCE_LAUNCHING", "new hosts count before they have joined"),
}


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    """A fix needs the `terminate` hook or the `launch` hook."""
    if not doctor.context.config.accounts:
        return
    groups = Groups(doctor.context)
    for transition in (transition for transition in HOOK_EVENTS if transition in needs):
        could_be_read = doctor.check("aws", _KINDS[transition].check, partial(groups.hooks_finding, transition))
        if could_be_read and doctor.context.settings.function:  # A command answers no hook.
            doctor.check("aws", "answering hooks", partial(groups.right_to_answer, transition))


class Groups:
    """The Auto Scaling groups that `NomadGroups` names. They are read once, for both kinds of hook."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._scaling = AutoScaling(context.aws)
        self._owner = HookOwner.of(context.settings, context.config.stack)

    def hooks_finding(self, transition: Transition) -> Finding:
        name, kind = self._owner.name_of(transition), _KINDS[transition]
        problems = []
        if lacking := [group for group, hooks in self._hooks.items() if name not in hooks and group in self._ours]:
            problems.append(f"no {transition} hook {name} is on {_listed(lacking, ', ')}, so {kind.without_it}")
        problems += self._faults(transition)
        if not self._ours <= self._hooks.keys():
            problems.insert(0, f"only {MOST_GROUPS} groups were checked; narrow NomadGroups")
        if not problems:
            return Finding("ok")
        remedy = (
            f"give each group the {transition} hook of samplecfg/lifecycle-hook.yaml, with that sample's "
            "HeartbeatTimeout, and set its NotificationMetadata to the name of the stack that is to answer it"
        )
        return Finding("warning", _listed(problems, "; "), remedy)

    def right_to_answer(self, transition: Transition) -> Finding:
        """It sends a heartbeat with a token that nothing has. Any answer but a denial shows the right."""
        name = self._owner.name_of(transition)
        group = next((group for group, hooks in self._hooks.items() if name in hooks), None)
        if group is None:
            return Finding("ok", "not tried, since no group has the hook")
        try:
            self._scaling.heartbeat(Hook(group=group, name=name, token=str(uuid.uuid4())))
        except RemoteError as error:
            if trouble_behind(error) is not Trouble.DENIED:
                raise
            remedy = "allow autoscaling:RecordLifecycleActionHeartbeat and CompleteLifecycleAction on that group"
            return Finding("warning", f"denied for {group}", remedy)
        return Finding("ok")

    def _faults(self, transition: Transition) -> Iterator[str]:
        owner, name = self._owner, self._owner.name_of(transition)
        for group, hook in ((group, hooks[name]) for group, hooks in self._hooks.items() if name in hooks):
            if hook["LifecycleTransition"] != _KINDS[transition].in_aws:
                yield f"the hook {name} of {group} is no {transition} hook, but is for {hook['LifecycleTransition']}"
                continue
            if not hook.get("NotificationMetadata"):
                yield f"the hook of {group} names no stack, so any stack may answer it"
            elif not owner.is_named_in(hook["NotificationMetadata"]):
                yield f"the hook of {group} does not name {owner.stack}, so this stack leaves it alone"
                continue
            if transition == "terminate" and hook["HeartbeatTimeout"] < LEAST_HEARTBEAT_TIMEOUT:
                yield (
                    f"the hook of {group} has a HeartbeatTimeout of {hook['HeartbeatTimeout']} s, and below "
                    f"{LEAST_HEARTBEAT_TIMEOUT} s one slow pass can let a held server go"
                )

    @cached_property
    def _hosts(self) -> dict[str, list[str]]:
        listed = self._context.aws.pages("autoscaling", "describe_auto_scaling_groups", "AutoScalingGroups")
        hosts = {group["AutoScalingGroupName"]: _in_service(group) for group in listed}
        return {group: hosts[group] for group in sorted(hosts) if self._owner.has_group(group)}

    @cached_property
    def _hooks(self) -> dict[str, dict[str, Json]]:
        ours_first = sorted(self._hosts, key=lambda group: group not in self._ours)
        return {group: self._scaling.hooks(group) for group in ours_first[:MOST_GROUPS]}

    @cached_property
    def _ours(self) -> set[str]:
        """Those that should have the hooks. `*` names the whole account's, so then it takes a host in a cluster."""
        if self._owner.groups != "*":
            return set(self._hosts)
        members = self._in_a_cluster([host for hosts in self._hosts.values() for host in hosts])
        return {group for group, hosts in self._hosts.items() if not members.isdisjoint(hosts)}

    def _in_a_cluster(self, hosts: Sequence[str]) -> set[str]:
        instances = self._context.provider.own(hosts)
        members = set()
        for participant in participants(self._context) if instances else ():
            try:
                view = participant.for_reading().look(instances, leaving=(), shared=())
                members |= {instance.id for instance in instances if view.membership(instance.id)}
            except NO_ANSWER:  # Its own checks report that.
                members |= on_record(self._context.store, participant, hosts)
        return members


def _in_service(group: Json) -> list[str]:
    hosts = [host["InstanceId"] for host in group["Instances"] if host["LifecycleState"] == "InService"]
    return hosts[:HOSTS_OF_A_GROUP]


def _listed(items: Sequence[str], separator: str) -> str:
    more = [f"and {len(items) - MOST_NAMED} more"] if len(items) > MOST_NAMED else []
    return separator.join([*items[:MOST_NAMED], *more])

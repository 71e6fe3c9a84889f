"""The doctor's check of the lifecycle hooks: only a hook that names its stack is safe from a second stack."""

from collections.abc import Collection, Iterator
from itertools import islice

from fleetmend.core.checks import Examiner, Finding
from fleetmend.core.context import AwsApi
from fleetmend.core.hook_owner import HookOwner

MOST_GROUPS = 100
"""Each group costs a call."""


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    context = doctor.context

    def hooks() -> Finding:
        owner = HookOwner.of(context.settings, context.config.stack)
        if warnings := list(hook_warnings(context.aws, owner)):
            remedy = "set the hook's NotificationMetadata to the name of the stack that is to answer it"
            return Finding("warning", "; ".join(warnings[:5]), remedy)
        return Finding("ok")

    if context.config.accounts:
        doctor.check("aws", "lifecycle hooks", hooks)


def hook_warnings(aws: AwsApi, owner: HookOwner) -> Iterator[str]:
    listed = aws.pages("autoscaling", "describe_auto_scaling_groups", "AutoScalingGroups")
    names = (group["AutoScalingGroupName"] for group in listed)
    groups = list(islice(filter(owner.has_group, names), MOST_GROUPS + 1))
    for group in groups[:MOST_GROUPS]:
        hooks = aws.call("autoscaling", "describe_lifecycle_hooks", AutoScalingGroupName=group)["LifecycleHooks"]
        for hook in (hook for hook in hooks if hook["LifecycleHookName"] == owner.hook):
            if not hook.get("NotificationMetadata"):
                yield f"the hook of {group} names no stack, so any stack may answer it"
            elif not owner.is_named_in(hook["NotificationMetadata"]):
                yield f"the hook of {group} does not name {owner.stack}, so this stack leaves it alone"
    if len(groups) > MOST_GROUPS:
        yield f"only {MOST_GROUPS} groups were checked; narrow NomadGroups"

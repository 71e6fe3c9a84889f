"""Asks IAM's policy simulator whether each role has the rights that cannot be tried without a change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from fleetmend.app.doctor import CheckRow, row
from fleetmend.cli.doctor.deployment import Deployment, checked, could_not_check
from fleetmend.cli.doctor.needs import Groups, Hosts, Need, Resources, function_roles, needs_of
from fleetmend.core.checks import Finding
from fleetmend.core.errors import FleetmendError
from fleetmend.core.hook_owner import HookOwner
from fleetmend.core.model import Json
from fleetmend.core.values import chunks
from fleetmend.core.wording import counted, listed

MOST_TAG_VALUES = 5
"""One host is simulated for each value of its tag, and each costs a call for each role."""
_ARNS_IN_A_CALL = 25
_TEMPLATES_OWN_KEYS = ("events:source", "lambda:SourceFunctionArn", "ssm:resourceTag/fleetmend:")


class Obstacle(Enum):
    """What stands in an action's way."""

    ROLE = auto()
    BOUNDARY = auto()
    ORGANIZATION = auto()
    PERHAPS_ORGANIZATION = auto()
    """The simulator is known to answer so for service control policies with conditions, whatever they allow."""
    PERHAPS_A_CONDITION = auto()


class Decision(NamedTuple):
    """The simulator's answer for one action on one resource."""

    action: str
    resource: str
    obstacle: Obstacle | None


def decisions_in(results: Sequence[Json]) -> Iterator[Decision]:
    """IAM answers with a result for each action and resource, or with one for each action that has them inside."""
    for result in results:
        for part in result.get("ResourceSpecificResults") or [result]:
            yield Decision(result["EvalActionName"], part["EvalResourceName"], _obstacle({**result, **part}))


def _obstacle(result: Json) -> Obstacle | None:
    decision = result.get("EvalResourceDecision") or result["EvalDecision"]
    if decision == "allowed":
        return None
    if result.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations") is False:
        return Obstacle.ORGANIZATION if decision == "explicitDeny" else Obstacle.PERHAPS_ORGANIZATION
    if any(_may_matter(key, result["EvalActionName"]) for key in result.get("MissingContextValues", ())):
        return Obstacle.PERHAPS_A_CONDITION
    if result.get("PermissionsBoundaryDecisionDetail", {}).get("AllowedByPermissionsBoundary") is False:
        return Obstacle.BOUNDARY
    return Obstacle.ROLE


def _may_matter(missing_key: str, action: str) -> bool:
    """IAM lists the keys of all statements. A real call has only the global ones, and those of its own service."""
    service = action.partition(":")[0]
    in_a_real_call = missing_key.lower().startswith(("aws:", f"{service}:"))
    return in_a_real_call and not missing_key.startswith(_TEMPLATES_OWN_KEYS)


class Rights:
    """Simulates with the account's real groups and hosts, and with a made-up one where there is none yet."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._pattern = deployment.parameters["NomadGroups"]
        self._hosts: dict[Hosts, list[Resources]] = {}

    def checks(self) -> list[CheckRow]:
        checks: list[CheckRow] = []
        roles = function_roles(self._deployment)
        for role, arn in roles.items():
            try:
                checks += self._of_role(role, arn)
            except FleetmendError as error:
                checks.append(could_not_check("rights", role, error))
        if "NomadRollRole" in roles:
            checks.append(checked("rights", "groups", self._groups_finding))
        return checks

    def _groups_finding(self) -> Finding:
        if self._groups:
            return Finding("ok", f"NomadGroups names {counted(len(self._groups), 'group')}")
        detail = f"NomadGroups ({self._pattern}) names no Auto Scaling group here, so a made-up one was simulated"
        if self._pattern == "*":
            return Finding("ok", detail)
        return Finding("warning", detail, "set the parameter NomadGroups to a pattern that fits your groups' names")

    def _of_role(self, role: str, arn: str) -> list[CheckRow]:
        needs = needs_of(role, self._deployment)
        findings = [finding for need in needs for finding in self._findings(need, self._simulate(arn, need))]
        actions = {action for need in needs for action in need.actions}
        allowed = Finding("ok", f"{counted(len(actions), 'action')} allowed")
        return [row("rights", role, finding) for finding in findings or [allowed]]

    def _simulate(self, role_arn: str, need: Need) -> list[Decision]:
        results: list[Json] = []
        for resources in self._resources(need):
            keys = {"aws:RequestedRegion": self._deployment.region, "aws:PrincipalArn": role_arn, **resources.keys}
            results += self._deployment.pages(
                "iam",
                "simulate_principal_policy",
                "EvaluationResults",
                PolicySourceArn=role_arn,
                ActionNames=need.actions,
                ResourceArns=resources.arns,
                ContextEntries=[
                    {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
                    for key, value in keys.items()
                ],
            )
        return list(decisions_in(results))

    def _resources(self, need: Need) -> list[Resources]:
        match need.on:
            case Resources():
                return [need.on]
            case Groups():
                name = self._pattern.replace("*", "any").replace("?", "x")
                made_up = self._deployment.arn("autoscaling", f"autoScalingGroup:any:autoScalingGroupName/{name}")
                return [Resources(tuple(arns)) for arns in chunks(self._groups or [made_up], _ARNS_IN_A_CALL)]
            case Hosts():
                if need.on not in self._hosts:
                    self._hosts[need.on] = self._one_host_for_each_value(need.on)
                return self._hosts[need.on]

    @cached_property
    def _groups(self) -> list[str]:
        owner = HookOwner(stack=self._deployment.name, hook="", groups=self._pattern)
        groups = self._deployment.pages("autoscaling", "describe_auto_scaling_groups", "AutoScalingGroups")
        return [group["AutoScalingGroupARN"] for group in groups if owner.has_group(group["AutoScalingGroupName"])]

    def _one_host_for_each_value(self, hosts: Hosts) -> list[Resources]:
        filters = [{"Name": "tag-key", "Values": [hosts.tag]}, {"Name": "instance-state-name", "Values": ["running"]}]
        by_value = {value: self._host("i-00000000000000000", {hosts.tag: value}) for value in hosts.values}
        for reservation in self._deployment.pages("ec2", "describe_instances", "Reservations", Filters=filters):
            for instance in reservation["Instances"]:
                tags = {tag["Key"]: tag["Value"] for tag in instance["Tags"]}
                if not hosts.values or tags[hosts.tag] in hosts.values:
                    by_value[tags[hosts.tag]] = self._host(instance["InstanceId"], tags)
        return list(by_value.values())[:MOST_TAG_VALUES] or [self._host("i-00000000000000000", {hosts.tag: "any"})]

    def _host(self, instance: str, tags: dict[str, str]) -> Resources:
        keys = {
            f"{prefix}/{key}": value for key, value in tags.items() for prefix in ("ssm:resourceTag", "aws:ResourceTag")
        }
        return Resources((self._deployment.arn("ec2", f"instance/{instance}"),), keys)

    def _findings(self, need: Need, decisions: Sequence[Decision]) -> Iterator[Finding]:
        denied: dict[Obstacle, list[Decision]] = defaultdict(list)
        for decision in decisions:
            if decision.obstacle:
                denied[decision.obstacle].append(decision)
        for obstacle, refusals in denied.items():
            actions = listed(dict.fromkeys(refusal.action for refusal in refusals))
            resources = dict.fromkeys(refusal.resource for refusal in refusals)
            names = listed((arn.split(":", 5)[-1].rpartition("autoScalingGroupName/")[2] for arn in resources), most=5)
            finding = self._finding(obstacle, actions if need.on == Resources() else f"{actions} on {names}")
            spares_a_group = any(decision.resource not in resources for decision in decisions)
            if isinstance(need.on, Groups) and self._pattern == "*" and spares_a_group:
                advice = (
                    f"if those are not your clusters' groups, narrow the parameter NomadGroups; else {finding.remedy}"
                )
                finding = Finding("warning", finding.detail, advice)
            yield finding

    def _finding(self, obstacle: Obstacle, what: str) -> Finding:
        ask = "ask whoever runs your AWS organization"
        match obstacle:
            case Obstacle.ROLE:
                advice = f"give the role its policies as template.yaml has them. {self._deployment.how_to_see_drift()}"
                return Finding("failed", f"the role's own policies do not allow {what}", advice)
            case Obstacle.BOUNDARY:
                boundary = f"the permissions boundary {self._deployment.parameters['PermissionsBoundary']}".strip()
                return Finding("failed", f"the permissions boundary does not allow {what}", f"allow that in {boundary}")
            case Obstacle.ORGANIZATION:
                return Finding(
                    "failed", f"a service control policy denies {what}", f"{ask} to exempt the stack's roles"
                )
            case Obstacle.PERHAPS_ORGANIZATION:
                advice = f"{ask}: the simulator can be wrong about a policy that has conditions"
                return Finding("warning", f"a service control policy may not allow {what}", advice)
            case Obstacle.PERHAPS_A_CONDITION:
                advice = "read the conditions in the role's permissions boundary and policies"
                return Finding("warning", f"a condition that could not be simulated may deny {what}", advice)

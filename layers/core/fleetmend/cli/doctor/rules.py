"""Reads each rule, its targets and their permissions, to find where a probe can be sent without harm.

EventBridge makes a dead letter of what it cannot deliver, so a rule gets no probe until all of that is sound.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import TypeVar

from fleetmend.app.doctor import CheckRow, row
from fleetmend.aws import probe
from fleetmend.cli.doctor.deployment import Deployment, checked, could_not_check
from fleetmend.cli.doctor.routes import Route, routes
from fleetmend.core.checks import Finding
from fleetmend.core.errors import FleetmendError
from fleetmend.core.model import Json
from fleetmend.core.wording import listed

T = TypeVar("T")

_NO_PROBE = "so no probe was sent through the rule"
_SOURCE_ARN = "aws:sourcearn"


@dataclass(frozen=True, kw_only=True)
class Target:
    """A function that a rule leads to, directly or through its queue."""

    fix: str
    function: str
    arn: str
    """The queue's, if there is one."""
    queue_url: str = ""


@dataclass(kw_only=True)
class Rule:
    """A deployed rule, and what was found out about it."""

    name: str
    bus: str
    checks: list[CheckRow] = field(default_factory=list)
    awaited: list[Target] = field(default_factory=list)
    """Where a probe should arrive. With none, no probe is sent."""

    @property
    def subject(self) -> str:
        return f"rule {self.name}"

    def report(self, check: str, finding: Finding) -> None:
        self.checks.append(row(self.subject, check, finding))


class Wiring:
    """The stack's rules and queues. `answering` are the fixes whose functions have just taken a direct call."""

    def __init__(self, deployment: Deployment, *, answering: Collection[str], noting: Collection[str]) -> None:
        """`noting` are those among them that could also write to the table."""
        self._deployment = deployment
        self._answering = answering
        self._noting = noting
        self._policies: dict[Target, Json] = {}
        self._routes = routes(deployment.parameters, deployment.parts)
        targets = dict.fromkeys(target for route in self._routes.values() for target in self._targets_of(route))
        self.queues = {
            target.fix: checked("queue", f"of {target.fix}", partial(self._mapping, target))
            for target in targets
            if target.queue_url
        }

    def rules(self) -> list[Rule]:
        return [self._rule(logical_id, route) for logical_id, route in self._routes.items()]

    def unknown_rules(self) -> list[CheckRow]:
        """Those of a later release, or of a template that somebody has added to."""
        advice = "if the stack is of a later release, run the command of that release"
        finding = Finding("warning", "this command does not know what it is for, so it was not checked", advice)
        unknown = (part for part in self._deployment.parts if part.endswith("Rule") and part not in self._routes)
        return [row("rule", part, finding) for part in unknown]

    def _targets_of(self, route: Route) -> list[Target]:
        deployment, targets = self._deployment, []
        for part in route.targets:
            function = deployment.parts[part.replace("Queue", "Function")]
            fix = function.removeprefix(f"{deployment.name}-")
            if part.endswith("Queue"):
                arn, url = deployment.queue_arn(part), deployment.parts[part]
            else:
                arn, url = deployment.arn("lambda", f"function:{function}"), ""
            targets.append(Target(fix=fix, function=function, arn=arn, queue_url=url))
        return targets

    def _mapping(self, target: Target) -> Finding:
        which = {"FunctionName": target.function, "EventSourceArn": target.arn}
        mappings = self._deployment.pages("lambda", "list_event_source_mappings", "EventSourceMappings", **which)
        if not mappings:
            command = (
                f"lambda create-event-source-mapping --function-name {target.function} "
                f"--event-source-arn {target.arn} --function-response-types ReportBatchItemFailures "
                "--scaling-config MaximumConcurrency=2"
            )
            return Finding(
                "failed", "it has no event source mapping, so nothing reads it", self._deployment.run_aws(command)
            )
        mapping = mappings[0]  # Lambda allows only one between a queue and a function.
        update = f"lambda update-event-source-mapping --uuid {mapping['UUID']}"
        if mapping["State"] not in ("Enabled", "Updating"):
            detail = f"its event source mapping is {mapping['State'].lower()}, so nothing reads it"
            return Finding("failed", detail, self._deployment.run_aws(f"{update} --enabled"))
        if "ReportBatchItemFailures" not in mapping.get("FunctionResponseTypes", ()):
            detail = "its event source mapping ignores the function's answer, so events that must wait are deleted"
            return Finding(
                "failed",
                detail,
                self._deployment.run_aws(f"{update} --function-response-types ReportBatchItemFailures"),
            )
        return Finding("ok", "its function reads it")

    def _rule(self, logical_id: str, route: Route) -> Rule:
        # CloudFormation gives NAME, BUS|NAME, or an ARN that ends in rule/NAME or rule/BUS/NAME.
        bus, _, name = self._deployment.parts[logical_id].rpartition(":rule/")[2].replace("|", "/").rpartition("/")
        rule = Rule(name=name, bus=bus or "default")
        try:
            self._examine(rule, route)
        except FleetmendError as error:
            rule.checks.append(could_not_check("rule", rule.name, error))
        return rule

    def _examine(self, rule: Rule, route: Route) -> None:
        deployment = self._deployment
        found = deployment.find("events", "describe_rule", Name=rule.name, EventBusName=rule.bus)
        if found is None:
            rule.report("state", Finding("failed", "it has been deleted", self._put_back("create it again")))
            return
        if found["State"] == "DISABLED":
            on_its_bus = "" if rule.bus == "default" else f" --event-bus-name {rule.bus}"
            detail = "it is disabled, so " + ("its events are lost" if route.samples else "its schedule does not fire")
            advice = deployment.run_aws(f"events enable-rule --name {rule.name}{on_its_bus}")
            rule.report("state", Finding("failed", detail, advice))
            return
        if route.samples:
            rule.report("pattern", self._pattern(found, route))
        else:
            rule.report("schedule", self._schedule(found, route))
        targets = self._sound_targets(rule, route, rule_arn=found["Arn"])
        if targets and not self._matches(
            found, {"source": probe.SOURCE, "detail-type": probe.DETAIL_TYPE, "detail": {"rule": rule.name}}
        ):
            advice = self._put_back("set its pattern")
            rule.report("probe", Finding("failed", f"its pattern has no branch for probes, {_NO_PROBE}", advice))
            return
        rule.awaited = [target for target in targets if self._can_arrive(target)]

    def _can_arrive(self, target: Target) -> bool:
        """Where it cannot, another check has said why, and nothing is gained by waiting."""
        return target.fix in self._noting and (not target.queue_url or self.queues[target.fix]["status"] == "ok")

    def _pattern(self, found: Json, route: Route) -> Finding:
        if missed := [sample["detail-type"] for sample in route.samples if not self._matches(found, sample)]:
            detail = f"it does not match the event {listed(map(repr, dict.fromkeys(missed)))}"
            return Finding("failed", detail, self._put_back("set its pattern"))
        return Finding("ok", "matches a sample of the real event")

    def _schedule(self, found: Json, route: Route) -> Finding:
        actual = found.get("ScheduleExpression")
        if not actual:
            return Finding("failed", "it has none, so it never fires", self._put_back("set its schedule"))
        if actual != route.schedule:
            detail = f"it is {actual}, but was deployed as {route.schedule}"
            return Finding("warning", detail, self._put_back("set its schedule"))
        return Finding("ok", actual)

    def _matches(self, found: Json, sample: Mapping[str, object]) -> bool:
        if not (pattern := found.get("EventPattern")):
            return False
        envelope = {
            "id": "00000000-0000-0000-0000-000000000000",
            "account": self._deployment.account,
            "region": self._deployment.region,
            "time": "2026-01-31T12:00:00Z",
            "resources": [],
        }
        event = json.dumps({**envelope, **sample})
        return bool(self._deployment.call("events", "test_event_pattern", EventPattern=pattern, Event=event)["Result"])

    def _sound_targets(self, rule: Rule, route: Route, *, rule_arn: str) -> list[Target]:
        """Those that it has. A probe goes to all of them, so there are none if it could do harm at any."""
        actual = self._deployment.pages(
            "events", "list_targets_by_rule", "Targets", Rule=rule.name, EventBusName=rule.bus
        )
        expected = {target.arn: target for target in self._targets_of(route)}
        for arn in sorted(expected.keys() - {one["Arn"] for one in actual}):
            advice = self._put_back(f"give it the target {arn}")
            rule.report(f"to {expected[arn].fix}", Finding("failed", "the rule has lost this target", advice))
        is_safe = True
        for one in actual:
            target = expected.get(one["Arn"])
            if objection := self._objection(one, target, rule_arn):
                rule.report(f"to {target.fix if target else one['Id']}", objection)
                is_safe = False
        return [expected[one["Arn"]] for one in actual] if is_safe else []

    def _objection(self, found: Json, target: Target | None, rule_arn: str) -> Finding | None:
        if target is None:
            detail = f"the target {found['Arn']} is not the stack's, and might act on a probe, {_NO_PROBE}"
            return Finding("warning", detail, "give that target a rule of its own")
        if found.keys() & {"Input", "InputPath", "InputTransformer"}:
            detail = f"the target rewrites its events, which could turn a probe into a sweep, {_NO_PROBE}"
            return Finding("failed", detail, self._put_back("let the target pass the matched event on"))
        if target.fix not in self._answering:
            return Finding("warning", f"a function of it does not answer, {_NO_PROBE}", "mend that function first")
        action = "sqs:SendMessage" if target.queue_url else "lambda:InvokeFunction"
        if lets_the_rule(self._policy(target), action, rule_arn):
            return None
        detail = f"EventBridge may not deliver here, so events become dead letters, {_NO_PROBE}"
        if target.queue_url:
            return Finding("failed", detail, self._put_back(f"allow {action} in the policy of the queue {target.arn}"))
        command = (
            f"lambda add-permission --function-name {target.function} --statement-id {rule_arn.rpartition('/')[2]} "
            f"--action {action} --principal events.amazonaws.com --source-arn {rule_arn}"
        )
        return Finding("failed", detail, self._deployment.run_aws(command))

    def _policy(self, target: Target) -> Json:
        if target not in self._policies:
            if target.queue_url:
                which = {"QueueUrl": target.queue_url, "AttributeNames": ["Policy"]}
                found = (self._deployment.find("sqs", "get_queue_attributes", **which) or {}).get("Attributes")
            else:
                found = self._deployment.find("lambda", "get_policy", FunctionName=target.function)
            self._policies[target] = json.loads((found or {}).get("Policy") or "{}")
        return self._policies[target]

    def _put_back(self, step: str) -> str:
        return f"{step}, as template.yaml has it. {self._deployment.how_to_see_drift()}"


def lets_the_rule(policy: Json, action: str, rule_arn: str) -> bool:
    """Whether a queue's or a function's own policy has a statement like the template's for this rule, and no denial.

    A denial that depends on more than the rule, such as one of calls without TLS, cannot be judged and is passed over.
    """

    def fits(text: str, patterns: str | list[str]) -> bool:
        return any(fnmatchcase(text.lower(), pattern.lower()) for pattern in _as_list(patterns))

    def is_about_the_rule(statement: Json) -> bool:
        principal = statement.get("Principal", {})
        services = principal.get("Service", []) if isinstance(principal, dict) else principal
        sources = [patterns for _, key, patterns in _conditions(statement) if key == _SOURCE_ARN]
        return (
            fits("events.amazonaws.com", services)
            and fits(action, statement.get("Action", []))
            and all(fits(rule_arn, patterns) for patterns in sources)
        )

    def denies(statement: Json) -> bool:
        can_be_judged = all(key == _SOURCE_ARN and "Not" not in operator for operator, key, _ in _conditions(statement))
        return statement["Effect"] == "Deny" and can_be_judged

    statements = list(filter(is_about_the_rule, _as_list(policy.get("Statement", []))))
    return any(statement["Effect"] == "Allow" for statement in statements) and not any(map(denies, statements))


def _conditions(statement: Json) -> list[tuple[str, str, str | list[str]]]:
    """Each with its operator, its key in small letters, and its values."""
    blocks = statement.get("Condition", {}).items()
    return [(operator, key.lower(), values) for operator, block in blocks for key, values in block.items()]


def _as_list(value: T | list[T]) -> list[T]:
    return value if isinstance(value, list) else [value]

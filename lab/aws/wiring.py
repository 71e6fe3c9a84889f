"""A stack's rules, permissions and event source mappings as things in the account, which can be read and broken.

The rules and the queues' policies are in moto. This adds what moto lacks: Lambda's side, and the delivery of events.
"""

import json
import threading
from contextlib import contextmanager
from fnmatch import fnmatchcase
from urllib.parse import parse_qsl, unquote, urlsplit

from moto.events.models import EventPattern

from lab.aws import iam
from lab.aws.cloud import ACCOUNT, REGION, AwsError, xml
from lab.aws.simulator import Simulator
from lab.process import repeating


def _matches(pattern, event):
    return bool(pattern) and EventPattern.load(pattern).matches_event(event)


class Wiring:
    """The newest one answers for its lab."""

    def __init__(self, stack):
        self.stack, self.template, self.cloud = stack, stack.template, stack.cloud
        self.events, self.sqs = self.cloud.client("events"), self.cloud.client("sqs")
        self.simulator = Simulator(stack)
        self.sent = []
        """Each event that was put on a bus."""
        self.mappings = dict.fromkeys(stack.queued, "Enabled")
        """The state of each function's event source mapping."""
        self.response_types = ["ReportBatchItemFailures"]
        self.permissions = list(self.template.of_type("AWS::Lambda::Permission").values())
        self.throttled = set()
        self._deliveries = []
        self._create()
        invoke = self.cloud.stand_ins["lambda:Invoke"]
        self.cloud.stand_ins |= {
            "cloudformation:ListStackResources": self._parts,
            "events:TestEventPattern": self._test_pattern,
            "events:PutEvents": self._put_events,
            "lambda:GetPolicy": self._function_policy,
            "lambda:ListEventSourceMappings": self._list_mappings,
            "lambda:Invoke": lambda body, path: self._invoke(invoke, body, path),
        }

    def _create(self):
        for bus in self.template.of_type("AWS::Events::EventBus").values():
            self.events.create_event_bus(Name=bus["Name"])
        for rule in self.template.of_type("AWS::Events::Rule").values():
            bus = rule.get("EventBusName", "default")
            schedule = {key: rule[key] for key in rule.keys() & {"ScheduleExpression"}}
            pattern = json.dumps(rule["EventPattern"])
            self.events.put_rule(Name=rule["Name"], EventBusName=bus, EventPattern=pattern, **schedule)
            self.events.put_targets(Rule=rule["Name"], EventBusName=bus, Targets=rule["Targets"])
        for policy in self.template.of_type("AWS::SQS::QueuePolicy").values():
            for queue in policy["Queues"]:
                self.sqs.set_queue_attributes(
                    QueueUrl=queue, Attributes={"Policy": json.dumps(policy["PolicyDocument"])}
                )

    @contextmanager
    def running(self):
        """Meanwhile, Lambda reads each queue whose mapping is enabled."""

        def poll():
            for fix, state in self.mappings.items():
                if state == "Enabled":
                    self.stack.poll(fix)

        with repeating(poll, 0.2):
            yield
        for delivery in self._deliveries:
            delivery.join()

    @property
    def dead_letters(self):
        return self.stack.depth(self.template.ref("DeadLetters"))

    def _parts(self, body, path):
        names = {part: self.template.physical(part) for part in self.template.resources}
        names |= {queue: self.template.ref(queue) for queue in self.template.of_type("AWS::SQS::Queue")}
        for part, rule in self.template.of_type("AWS::Events::Rule").items():
            if "EventBusName" in rule:
                names[part] = f"{rule['EventBusName']}|{rule['Name']}"
        parts = [{"LogicalResourceId": part, "PhysicalResourceId": name} for part, name in names.items()]
        return xml({"ListStackResourcesResponse": {"ListStackResourcesResult": {"StackResourceSummaries": parts}}}), {}

    def _test_pattern(self, body, path):
        given = json.loads(body)
        event = json.loads(given["Event"])
        if missing := {"id", "account", "source", "time", "region", "resources", "detail-type"} - event.keys():
            raise AwsError("ValidationException", f"The event lacks {sorted(missing)}")
        return json.dumps({"Result": _matches(given["EventPattern"], event)}), {}

    def _put_events(self, body, path):
        entries = json.loads(body)["Entries"]
        if len(entries) > 10:
            raise AwsError("ValidationException", "A call takes at most 10 entries")
        for entry in entries:
            event = {
                "source": entry["Source"],
                "detail-type": entry["DetailType"],
                "detail": json.loads(entry["Detail"]),
            }
            event |= {"account": ACCOUNT, "region": REGION, "time": "2026-01-31T12:00:00Z", "resources": []}
            self.sent.append(event)
            self._deliveries.append(
                threading.Thread(target=self._route, args=(entry.get("EventBusName", "default"), event))
            )
            self._deliveries[-1].start()
        return json.dumps({"FailedEntryCount": 0, "Entries": [{"EventId": "1"} for _ in entries]}), {}

    def _route(self, bus, event):
        for rule in self.events.list_rules(EventBusName=bus, NamePrefix=self.stack.name)["Rules"]:
            if rule["State"] == "ENABLED" and _matches(rule.get("EventPattern"), event):
                for target in self.events.list_targets_by_rule(Rule=rule["Name"], EventBusName=bus)["Targets"]:
                    self._deliver(rule["Arn"], target, json.loads(target["Input"]) if "Input" in target else event)

    def _deliver(self, rule_arn, target, event):
        name = target["Arn"].rpartition(":")[2]
        try:
            if ":function:" in target["Arn"]:
                _require(rule_arn, [permission["SourceArn"] for permission in self._permissions_of(name)])
                self._refuse_if_throttled(name)
                self.stack.invoke(name.removeprefix(f"{self.stack.name}-"), event)
            else:
                queue = f"{self.cloud.url}/{ACCOUNT}/{name}"
                _require(rule_arn, self._senders_to(queue))
                self.sqs.send_message(QueueUrl=queue, MessageBody=json.dumps(event))
        except Exception:
            self.sqs.send_message(QueueUrl=self.template.ref("DeadLetters"), MessageBody=json.dumps(event))

    def _senders_to(self, queue):
        policy = (
            self.sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["Policy"]).get("Attributes", {}).get("Policy")
        )
        statements = json.loads(policy)["Statement"] if policy else []
        return [arn for one in statements for arn in iam.listed(one["Condition"]["ArnLike"]["aws:SourceArn"])]

    def _permissions_of(self, function):
        return [permission for permission in self.permissions if permission["FunctionName"] == function]

    def _function_policy(self, body, path):
        statements = [
            {
                "Effect": "Allow",
                "Principal": {"Service": permission["Principal"]},
                "Action": permission["Action"],
                "Condition": {"ArnLike": {"AWS:SourceArn": permission["SourceArn"]}},
            }
            for permission in self._permissions_of(path.split("/")[-2])
        ]
        if not statements:
            raise AwsError("ResourceNotFoundException", "The function has no policy")
        return json.dumps({"Policy": json.dumps({"Statement": statements})}), {}

    def _list_mappings(self, body, path):
        fix = dict(parse_qsl(urlsplit(path).query))["FunctionName"].removeprefix(f"{self.stack.name}-")
        mapping = {"UUID": f"mapping-of-{fix}", "FunctionResponseTypes": self.response_types}
        mappings = [mapping | {"State": self.mappings[fix]}] if fix in self.mappings else []
        return json.dumps({"EventSourceMappings": mappings}), {}

    def _refuse_if_throttled(self, function):
        if function.removeprefix(f"{self.stack.name}-") in self.throttled:
            raise AwsError("TooManyRequestsException", "Rate exceeded")

    def _invoke(self, invoke, body, path):
        function = unquote(path.split("/")[-2]).rpartition(":")[2]
        self._refuse_if_throttled(function)
        is_from_the_machine = "function" in json.loads(body)
        if is_from_the_machine:
            arn = f"arn:aws:lambda:{REGION}:{ACCOUNT}:function:{function}"
            if self.simulator.result("MachineRole", "lambda:InvokeFunction", arn, {})["EvalDecision"] != "allowed":
                raise AwsError("AccessDeniedException", f"MachineRole may not perform lambda:InvokeFunction on {arn}")
        return invoke(body, path)


def _require(rule_arn, allowed):
    if not any(fnmatchcase(rule_arn, pattern) for pattern in allowed):
        raise PermissionError(rule_arn)

"""The template, deployed in the lab: its rules route events, its queues hold them, and its real handlers run."""

import io
import json
import os
import runpy
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qsl, unquote

from moto.events.models import EventPattern
from moto.sns.models import sns_backends

from fleetmend.cli.main import LocalContext
from fleetmend.fixes import FIXES
from lab import ROOT, LabError
from lab.aws import iam
from lab.aws.cloud import ACCOUNT, REGION, AwsError, xml
from lab.aws.template import Template
from lab.process import clean_environment, until


def matching_rules(template, event, bus="default"):
    """A schedule sends its own event; every other event is matched against the patterns of the rules on its bus."""

    def matches(logical, rule):
        if rule.get("EventBusName", "default") != bus:
            return False
        if "ScheduleExpression" in rule and event.get("detail-type") == "Scheduled Event":
            name = template.physical(logical).replace(template.name, "fleetmend", 1)
            return event["resources"][0].endswith(f"/{name}")
        return "EventPattern" in rule and EventPattern.load(json.dumps(rule["EventPattern"])).matches_event(event)

    return {logical: rule for logical, rule in template.of_type("AWS::Events::Rule").items() if matches(logical, rule)}


def _lambda(lab, body, path):
    name = unquote(path.split("/")[-2]).rpartition(":")[2]
    for stack in lab.stacks:
        if (fix := name.removeprefix(f"{stack.name}-")) in stack.functions:
            try:
                return json.dumps(stack.invoke(fix, json.loads(body))), {}
            except (Exception, Crash) as error:
                failure = {"errorType": type(error).__name__, "errorMessage": str(error)}
                return json.dumps(failure), {"X-Amz-Function-Error": "Unhandled"}
    raise AwsError("ResourceNotFoundException", f"Function not found: {name}")


def _hurry(lab):
    """Shorten the state machine's waits to `lab.pace` of their length. A workflow keeps its own clock."""
    from moto.stepfunctions.parser.asl.component.common.retry import retrier_decl
    from moto.stepfunctions.parser.asl.component.state.wait.wait_function.wait_function import WaitFunction

    def wait(self, env, wait_seconds):
        env.program_state_event.wait(wait_seconds * lab.pace)
        with lab.burst:
            return

    WaitFunction._wait_interval = wait
    retrier_decl.time = SimpleNamespace(sleep=lambda seconds: time.sleep(seconds * lab.pace))


def _describe(lab, body):
    name = dict(parse_qsl(body.decode()))["StackName"]
    for stack in (stack for stack in lab.stacks if stack.name == name):
        outputs = [{"OutputKey": key, "OutputValue": value} for key, value in stack.template.outputs.items()]
        given = [{"ParameterKey": key, "ParameterValue": value} for key, value in stack.template.parameters.items()]
        result = {"Stacks": [{"StackName": name, "Outputs": outputs, "Parameters": given}]}
        return xml({"DescribeStacksResponse": {"DescribeStacksResult": result}}), {}
    raise AwsError("ValidationError", f"Stack with id {name} does not exist")


@contextmanager
def _with_variables(variables):
    """`mock.patch.dict` would end by emptying the environment for a moment, while other threads read it."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class Crash(BaseException):
    """A function that is killed: no handler in the product catches this."""


class Stack:
    def __init__(self, lab, config=None, swapped=False, bundle=None, **parameters):
        """Secrets and files in `config` move to where a deployment keeps them; `swapped`, to the other such place.

        With `Config="bundled"`, the config's layer holds `config`, or else what the folder `bundle` holds.
        """
        self._begin(lab)
        self.bundle = bundle
        if config is not None:
            parameters = self._store(config, swapped, bundled=parameters.get("Config") == "bundled") | parameters
        template = Template({"Mode": "apply"} | parameters, name=self.name, endpoint=self.cloud.url)
        self._take(template)
        self.table = template.outputs["Table"]
        if table := template.resources.get("Table"):
            keys = {key: table[key] for key in ("AttributeDefinitions", "KeySchema", "BillingMode")}
            self.cloud.client("dynamodb").create_table(TableName=self.table, **keys)
        for logical, queue in sorted(template.of_type("AWS::SQS::Queue").items(), key=lambda q: q[0] != "DeadLetters"):
            attributes = {key: json.dumps(queue[key]) for key in queue.keys() & {"RedrivePolicy", "VisibilityTimeout"}}
            self.cloud.client("sqs").create_queue(QueueName=template.physical(logical), Attributes=attributes)
        self.documents = {found["Name"]: found["Content"] for found in template.of_type("AWS::SSM::Document").values()}
        self.cloud.client("sns").create_topic(Name=template.physical("Topic"))
        lab.stacks.append(self)
        self.cloud.stand_ins["cloudformation:DescribeStacks"] = lambda body, path: _describe(lab, body)
        self.cloud.stand_ins["lambda:Invoke"] = lambda body, path: _lambda(lab, body, path)

    def _begin(self, lab):
        self.lab, self.cloud, self.name = lab, lab.cloud, f"fleetmend-{uuid.uuid4().hex[:6]}"
        self.log = io.StringIO()
        self.used = set()
        """Each role, policy and action that has allowed a call."""
        self._entered, self._waiting, self._turn = [], [], threading.Condition()

    def _take(self, template):
        self.template = template
        self.functions = {
            function["FunctionName"].removeprefix(f"{self.name}-"): function | {"Logical": logical}
            for logical, function in template.of_type("AWS::Lambda::Function").items()
        }

    def folder(self, fix):
        return self.functions[fix]["Code"]["S3Key"]

    @cached_property
    def machine(self):
        """Created on first use, because moto is slow to load its interpreter."""
        _hurry(self.lab)
        definition = json.dumps(self.template.resources["Machine"]["Definition"])
        return self.cloud.client("stepfunctions").create_state_machine(
            name=self.template.physical("Machine"), definition=definition, roleArn=self.template.arn("MachineRole")
        )["stateMachineArn"]

    def executions(self):
        return self.cloud.client("stepfunctions").list_executions(stateMachineArn=self.machine)["executions"]

    def finished(self, seconds=300):
        """Wait for every execution to end, and return how each did."""
        try:
            until(
                lambda: all(found["status"] != "RUNNING" for found in self.executions()),
                "the executions",
                seconds,
                0.25,
            )
        except LabError as error:
            raise LabError(f"{error}\n{self.log.getvalue()[-3000:]}") from None
        return [found["status"] for found in self.executions()]

    def _store(self, config, swapped, bundled):
        def secret(name, value):
            name = f"{name}-{uuid.uuid4().hex[:6]}"
            self.cloud.client("secretsmanager").create_secret(Name=name, SecretString=value)
            return f"secret:{name}"

        def parameter(name, value):
            name = f"/{name}-{uuid.uuid4().hex[:6]}"
            self.cloud.client("ssm").put_parameter(Name=name, Value=value, Type="SecureString", Tier="Advanced")
            return f"ssm:{name}"

        token, file_ = (parameter, secret) if swapped else (secret, parameter)
        config, parameters = json.loads(json.dumps(config)), {"FilesBucket": self.name}
        for system in config.keys() & {"consul", "nomad", "vault"}:
            parameters[f"{system.title()}Address"] = "config"
            for cluster in config[system]:
                for key in cluster.keys() & {"ca_cert", "client_cert", "client_key"}:
                    with open(cluster[key]) as file:
                        cluster[key] = file_(f"{system}/fleetmend", file.read())
                if cluster.get("token"):
                    cluster["token"] = token(f"{system}/fleetmend", cluster["token"] + "\n")
                if cluster.get("management_token"):
                    cluster["management_token"] = token("nomad-management/fleetmend", cluster["management_token"])
        parameters |= {system.title(): "true" for system in config.keys() & {"etcd", "salt"}}
        if bundled:
            self._folder = tempfile.TemporaryDirectory()
            self.bundle = Path(self._folder.name)
            (self.bundle / "fleetmend.yaml").write_text(json.dumps(config))
            return parameters | {"FilesBucket": ""}
        if swapped:
            return parameters | {"FilesBucket": "", "Config": parameter("fleetmend/config", json.dumps(config))}
        self.cloud.client("s3").create_bucket(Bucket=self.name)
        self.cloud.client("s3").put_object(Bucket=self.name, Key="fleetmend/config.yaml", Body=json.dumps(config))
        return parameters | {"Config": f"s3://{self.name}/fleetmend/config.yaml"}

    def environment(self, fix):
        variables = self.functions[fix]["Environment"]["Variables"]
        own = {
            "AWS_LAMBDA_FUNCTION_NAME": self.functions[fix]["FunctionName"],
            "AWS_ACCESS_KEY_ID": f"{self.name}.{fix}",
        }
        if any("ConfigLayer" in layer for layer in self.functions[fix]["Layers"]):  # Lambda unpacks it in /opt.
            folder = self.bundle or ROOT / "config"
            own["FLEETMEND_CONFIG"] = variables["FLEETMEND_CONFIG"].replace("/opt/", f"{folder}/")
        return {key: str(value) for key, value in variables.items()} | own

    def invoke(self, fix, event):
        function = self.functions[fix]
        if fix in FIXES and FIXES[fix].workflow:
            with self._turn:  # Two events may come at once.
                assert self.machine
        with self._inside(fix):
            iam.enforce(self, fix)
            handler = runpy.run_path(str(ROOT / self.folder(fix) / "app.py"))["handler"]
            return json.loads(json.dumps(handler(event, LocalContext(function["Timeout"]))))

    @contextmanager
    def _inside(self, fix):
        """A process has one environment and one standard output, so only invocations of one function overlap.

        They enter in the order in which they came, or a busy function would keep the others out for ever.
        """
        with self._turn:
            self._waiting.append(ticket := object())
            try:
                self._turn.wait_for(lambda: self._waiting[0] is ticket and self._entered[:1] in ([], [fix]))
            finally:
                self._waiting.remove(ticket)
                self._turn.notify_all()
            if not self._entered:
                from fleetmend.aws.telemetry import logger

                self._patches = [
                    _with_variables(self.environment(fix)),
                    mock.patch.object(logger.registered_handler, "stream", self.log),
                    redirect_stdout(self.log),
                ]
                for patch in self._patches:
                    patch.__enter__()
            self._entered.append(fix)
        try:
            yield
        finally:
            with self._turn:
                self._entered.pop()
                for patch in () if self._entered else self._patches:
                    patch.__exit__(None, None, None)
                self._turn.notify_all()

    def command(self, *arguments):
        """The command, in a process of its own. In this one, a function that is being called has the environment."""
        environment = clean_environment() | self.cloud.environ | {"PYTHONPATH": str(ROOT / "layers/core")}
        program = [sys.executable, "-c", "import sys, fleetmend.cli.main as cli; sys.exit(cli.main())"]
        whole = [*program, *arguments, "--stack", self.name]
        return subprocess.run(whole, env=environment, capture_output=True, text=True, timeout=300)

    def emit(self, event, bus="default"):
        """Put an event on a bus."""
        for rule in matching_rules(self.template, event, bus).values():
            for target in rule["Targets"]:
                if ":function:" in target["Arn"]:
                    self.invoke(target["Id"], event)
                else:
                    queue = f"{self.cloud.url}/{'/'.join(target['Arn'].split(':')[4:])}"
                    self.cloud.client("sqs").send_message(QueueUrl=queue, MessageBody=json.dumps(event))

    @property
    def queued(self):
        """The functions whose events wait in a queue."""
        return [fix for fix in self.functions if "FLEETMEND_QUEUE" in self.environment(fix)]

    def queue(self, fix):
        return self.environment(fix)["FLEETMEND_QUEUE"]

    def depth(self, queue):
        counts = self.cloud.client("sqs").get_queue_attributes(QueueUrl=queue, AttributeNames=["All"])["Attributes"]
        return int(counts["ApproximateNumberOfMessages"]) + int(counts["ApproximateNumberOfMessagesNotVisible"])

    def poll(self, fix):
        """Deliver one batch as Lambda's poller does. Returns how many messages it had and how many must come again.

        Neither counts those that the function fetches itself.
        """
        sqs, queue = self.cloud.client("sqs"), self.queue(fix)
        size = self.template.resources[f"{self.functions[fix]['Logical']}Queue"]["BatchSize"]
        messages = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=size, AttributeNames=["All"]).get("Messages")
        if not messages:
            return 0, 0
        fields = {
            "messageId": "MessageId",
            "receiptHandle": "ReceiptHandle",
            "body": "Body",
            "attributes": "Attributes",
        }
        records = [{name: message[key] for name, key in fields.items()} for message in messages]
        again = {failure["itemIdentifier"] for failure in self.invoke(fix, {"Records": records})["batchItemFailures"]}
        for message in messages:
            if message["MessageId"] not in again:
                sqs.delete_message(QueueUrl=queue, ReceiptHandle=message["ReceiptHandle"])
        return len(messages), len(again)

    def drain(self, *fixes, seconds=120):
        """Deliver until the queues are empty."""
        fixes = fixes or self.queued
        deadline = time.monotonic() + seconds
        while busy := [fix for fix in fixes if self.depth(self.queue(fix))]:
            if time.monotonic() > deadline:
                raise LabError(f"the queues of {busy} are not empty after {seconds} s:\n{self.log.getvalue()[-3000:]}")
            if not sum(self.poll(fix)[0] for fix in busy):
                time.sleep(0.25)

    def notifications(self):
        """Each on one line, so that a test need not know where its sentences were wrapped."""
        return [
            " ".join(message.split())
            for _, message, *_ in sns_backends[ACCOUNT][REGION].topics[self.template.arn("Topic")].sent_notifications
        ]

    def metrics(self, name):
        lines = [json.loads(line) for line in self.log.getvalue().splitlines() if line.startswith('{"_aws"')]
        return [line for line in lines if name in line]

    def logged(self):
        """The results that the functions have logged."""
        lines = [json.loads(line) for line in self.log.getvalue().splitlines() if line.startswith("{")]
        return [line["result"] | {"run": line["run"]} for line in lines if "result" in line]

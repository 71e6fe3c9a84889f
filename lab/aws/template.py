"""A CloudFormation template after SAM's transform, with its parameters, conditions and references resolved."""

import copy
import re
from functools import cache

from samtranslator.parser.parser import Parser
from samtranslator.translator.translator import Translator
from samtranslator.yaml_helper import yaml_parse

from lab import ROOT
from lab.aws.cloud import ACCOUNT, REGION
from lab.aws.events import sample

STACK = "fleetmend"
EVERYTHING = {
    "ConsulAddress": "127.0.0.1:1",
    "NomadAddress": "127.0.0.1:1",
    "VaultAddress": "127.0.0.1:1",
    "Etcd": "true",
    "Salt": "true",
    "EtcdBucket": "certificates",
    "EtcdCertificates": sample("acm-renewal")["resources"][0],
    "EksClusters": "prod",
    "Config": "ssm:/fleetmend/config",
    "FilesBucket": "files",
    "Webhook": "secret:fleetmend/webhook",
}
"""Parameters that turn on every fix, and every right of its role."""
EXTRAS = {"OtherAccounts": "111122223333", "SubnetIds": "subnet-1", "SecurityGroupIds": "sg-1"}
"""With these too, the template has every rule."""

_NOTHING = object()
_ARNS = {
    "AWS::DynamoDB::Table": "arn:aws:dynamodb:{region}:{account}:table/{name}",
    "AWS::Events::EventBus": "arn:aws:events:{region}:{account}:event-bus/{name}",
    "AWS::Events::Rule": "arn:aws:events:{region}:{account}:rule/{name}",
    "AWS::IAM::Role": "arn:aws:iam::{account}:role/{name}",
    "AWS::Lambda::Function": "arn:aws:lambda:{region}:{account}:function:{name}",
    "AWS::Logs::LogGroup": "arn:aws:logs:{region}:{account}:log-group:{name}:*",
    "AWS::StepFunctions::StateMachine": "arn:aws:states:{region}:{account}:stateMachine:{name}",
    "AWS::SNS::Topic": "arn:aws:sns:{region}:{account}:{name}",
    "AWS::SQS::Queue": "arn:aws:sqs:{region}:{account}:{name}",
}


@cache
def transformed(path="template.yaml"):
    """What CloudFormation gets after `sam deploy` has uploaded the code."""
    import boto3

    template = yaml_parse((ROOT / path).read_text())
    for resource in template["Resources"].values():
        for key in resource["Properties"].keys() & {"CodeUri", "ContentUri"}:
            resource["Properties"][key] = f"s3://code/{resource['Properties'][key]}"
    translator = Translator({}, Parser(), boto_session=boto3.Session(region_name=REGION))
    return translator.translate(template, {})


class Template:
    def __init__(self, parameters=None, path="template.yaml", name=STACK, endpoint="", imports=None):
        self.name, self._endpoint, self._imports = name, endpoint, imports
        self._source = source = copy.deepcopy(transformed(path))
        self._values = {"AWS::StackName": name, "AWS::Region": REGION, "AWS::AccountId": ACCOUNT}
        self._values |= {"AWS::Partition": "aws", "AWS::NoValue": _NOTHING}
        parameters, self.parameters = dict(parameters or {}), {}
        for key, spec in source["Parameters"].items():
            self.parameters[key] = value = str(parameters.pop(key, spec.get("Default")))
            assert re.fullmatch(spec.get("AllowedPattern", ".*"), value), f"{key} does not allow {value}"
            assert value in map(str, spec.get("AllowedValues", [value])), f"{key} does not allow {value}"
            self._values[key] = value.split(",") if spec["Type"] == "CommaDelimitedList" else value
        assert not parameters, f"unknown parameters: {parameters}"
        self._types = {logical: found["Type"] for logical, found in source["Resources"].items() if self._has(found)}
        self.resources = {logical: self._resolve(source["Resources"][logical]["Properties"]) for logical in self._types}
        self.outputs = {
            key: self._resolve(output["Value"])
            for key, output in source.get("Outputs", {}).items()
            if self._has(output)
        }
        self.exports = {
            self._resolve(output["Export"]["Name"]): self.outputs[key]
            for key, output in source.get("Outputs", {}).items()
            if "Export" in output
        }

    def _has(self, part):
        return "Condition" not in part or self._resolve({"Condition": part["Condition"]})

    def refusals(self):
        """What the template's `Rules` say against these parameters. CloudFormation deploys only if that is nothing."""
        return [
            assertion["AssertDescription"]
            for rule in self._source.get("Rules", {}).values()
            if self._resolve(rule["RuleCondition"])
            for assertion in rule["Assertions"]
            if not self._resolve(assertion["Assert"])
        ]

    def decided(self, value=None):
        """The transformed template with each `Fn::If` decided, since moto keeps `AWS::NoValue` in lists."""
        value = self._source if value is None else value
        if isinstance(value, dict) and "Fn::If" in value:
            condition, yes, no = value["Fn::If"]
            return self.decided(yes if self._resolve({"Condition": condition}) else no)
        if isinstance(value, dict):
            return {key: self.decided(item) for key, item in value.items()}
        if isinstance(value, list):
            return [item for item in map(self.decided, value) if item != {"Ref": "AWS::NoValue"}]
        return value

    def of_type(self, kind):
        return {logical: self.resources[logical] for logical, found in self._types.items() if found == kind}

    def service(self, logical):
        return self._types[logical].split("::")[1]

    def physical(self, logical):
        properties = self._source["Resources"][logical]["Properties"]
        named = [properties[key] for key in ("FunctionName", "StateMachineName", "Name") if key in properties]
        return self._resolve(named[0]) if named else f"{self.name}-{logical}"

    def arn(self, logical):
        properties = self._source["Resources"][logical]["Properties"]
        within = self._resolve({key: properties[key] for key in properties.keys() & {"Path", "EventBusName"}})
        name = "/".join([*(part.strip("/") for part in within.values()), self.physical(logical)])
        return _ARNS[self._types[logical]].format(region=REGION, account=ACCOUNT, name=name)

    def ref(self, name):
        if name in self._values:
            return self._values[name]
        if self._types[name] == "AWS::SQS::Queue":
            return f"{self._endpoint}/{ACCOUNT}/{self.physical(name)}"
        if self._types[name] in ("AWS::SNS::Topic", "AWS::StepFunctions::StateMachine"):
            return self.arn(name)
        return name if self._types[name] == "AWS::IAM::ManagedPolicy" else self.physical(name)

    def role_of(self, function):
        return next(role for role in self.of_type("AWS::IAM::Role") if self.arn(role) == function["Role"])

    def policies(self, role):
        """The statements of each of a role's policies, by the name of the resource that declares it."""
        properties = self.resources[role]
        found = {name: self.resources[name] for name in properties.get("ManagedPolicyArns", ())}
        (found[role],) = properties["Policies"]
        return {name: policy["PolicyDocument"]["Statement"] for name, policy in found.items()}

    def _attribute(self, logical, attribute):
        return self.arn(logical) if attribute == "Arn" else self.physical(logical)

    def _resolve(self, value):
        if isinstance(value, list):
            return [item for item in map(self._resolve, value) if item is not _NOTHING]
        if not isinstance(value, dict):
            return value
        name, argument = next(iter(value.items())) if len(value) == 1 else ("", None)
        if name == "Condition" and isinstance(argument, str):
            return self._resolve(self._source["Conditions"][argument])
        if name == "Fn::If":
            return self._resolve(argument[1] if self._resolve({"Condition": argument[0]}) else argument[2])
        if name == "Ref":
            return self.ref(argument)
        if name == "Fn::Sub":
            return re.sub(r"\$\{([^}]+)\}", self._substitute, argument)
        if name.startswith("Fn::"):
            return {
                "Fn::And": all,
                "Fn::Or": any,
                "Fn::Not": lambda a: not a[0],
                "Fn::Equals": lambda a: a[0] == a[1],
                "Fn::EachMemberEquals": lambda a: all(member == a[1] for member in a[0]),
                "Fn::Split": lambda a: a[1].split(a[0]),
                "Fn::Select": lambda a: a[1][a[0]],
                "Fn::Join": lambda a: a[0].join(a[1]),
                "Fn::ImportValue": lambda a: self._imports[a],
                "Fn::GetAtt": lambda a: self._attribute(*a),
            }[name](self._resolve(argument))
        return {key: item for key, raw in value.items() if (item := self._resolve(raw)) is not _NOTHING}

    def _substitute(self, found):
        return self._attribute(*found[1].split(".")) if "." in found[1] else self.ref(found[1])

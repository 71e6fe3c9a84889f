"""What moto lacks for a deployment: SAM's transform, CloudFormation's checks, and hooks that keep their settings."""

import json
from functools import partial
from urllib.parse import parse_qsl

import boto3
from moto.cloudformation.exceptions import ValidationError
from moto.cloudformation.models import cloudformation_backends
from samtranslator.parser.parser import Parser
from samtranslator.translator.translator import Translator
from samtranslator.yaml_helper import yaml_parse

from lab.aws.cloud import ACCOUNT, REGION, xml
from lab.aws.template import Template


class Account:
    def __init__(self, cloud):
        self.cloud, self.formation = cloud, cloudformation_backends[ACCOUNT][REGION]
        self.hooks = {}
        """Each hook's settings, by its group and name."""
        self.changes = []
        """Each creation and deletion of a hook or a stack, in order."""
        self.sent = {}
        """By stack, the parameters that it was asked for with."""
        for name in ("create_stack", "create_change_set"):
            setattr(self.formation, name, partial(self._create, getattr(self.formation, name)))
        self.formation.delete_stack = partial(self._delete, self.formation.delete_stack)
        for name, operation in {
            "PutLifecycleHook": self._put_hook,
            "DescribeLifecycleHooks": self._describe_hooks,
            "DeleteLifecycleHook": self._delete_hook,
        }.items():
            cloud.stand_ins[f"autoscaling:{name}"] = partial(self._answer, name, operation)

    def add_sams_bucket(self):
        """As if SAM had been used here before. It would make this itself, but moto drops a change set's tags."""
        template = {
            "Resources": {"Bucket": {"Type": "AWS::S3::Bucket", "Properties": {"BucketName": "sam"}}},
            "Outputs": {"SourceBucket": {"Value": "sam"}},
        }
        self.cloud.client("cloudformation").create_stack(
            StackName="aws-sam-cli-managed-default",
            TemplateBody=json.dumps(template),
            Tags=[{"Key": "ManagedStackSource", "Value": "AwsSamCli"}],
        )

    def stack(self, name):
        return self.cloud.client("cloudformation").describe_stacks(StackName=name)["Stacks"][0]

    def parameters_of(self, name):
        return self.formation.get_stack(name).resource_map.resolved_parameters

    def _create(self, create, *, template, parameters, **others):
        name, source = others.get("name") or others["stack_name"], yaml_parse(template)
        if "Layer" in source["Resources"]:  # Otherwise it is the stack of SAM's bucket.
            self.sent[name] = dict(parameters)
            self.changes.append(f"create {name}")
            resolved = Template(parameters, name=name)
            if refusals := resolved.refusals():
                raise ValidationError(message=refusals[0])
            translator = Translator({}, Parser(), boto_session=boto3.Session(region_name=REGION))
            template = json.dumps(resolved.decided(translator.translate(source, {})))
        made = create(template=template, parameters=parameters, **others)
        self.parameters_of(name).update(parameters)  # moto would describe a list as Python prints it.
        return made

    def _delete(self, delete, name_or_id):
        self.changes.append(f"delete {self.formation.get_stack(name_or_id).name}")
        delete(name_or_id)

    def _answer(self, name, operation, body, path):
        request = {key: value for key, value in parse_qsl(body.decode()) if key not in ("Action", "Version")}
        return xml({f"{name}Response": {f"{name}Result": operation(request) or {}}}), {}

    def _put_hook(self, request):
        self.hooks[request["AutoScalingGroupName"], request["LifecycleHookName"]] = request
        self.changes.append(f"create {request['LifecycleHookName']}")

    def _describe_hooks(self, request):
        hook = self.hooks.get((request["AutoScalingGroupName"], request["LifecycleHookNames.member.1"]))
        return {"LifecycleHooks": [hook] if hook else []}

    def _delete_hook(self, request):
        self.hooks.pop((request["AutoScalingGroupName"], request["LifecycleHookName"]), None)
        self.changes.append(f"delete {request['LifecycleHookName']}")

"""Holds each function to its role in the template. moto itself enforces nothing."""

from fnmatch import fnmatchcase

from botocore.client import BaseClient
from botocore.exceptions import ClientError
from moto.ec2.models import ec2_backends

from lab.aws.cloud import ACCOUNT, REGION

_PREFIXES = {"stepfunctions": "states"}
_ACTIONS = {f"sqs:{name}Batch": f"sqs:{name}" for name in ("ChangeMessageVisibility", "DeleteMessage")}
_acting = {}
_call = BaseClient._make_api_call


def listed(value):
    return value if isinstance(value, list) else [value]


def _resources(service, operation, given, region):
    """The ARNs that AWS would check, each with its condition keys."""

    def arn(rest):
        return f"arn:aws:{service}:{region}:{ACCOUNT}:{rest}"

    if operation == "SendCommand":
        hosts = [ec2_backends[ACCOUNT][REGION].get_instance(instance) for instance in given["InstanceIds"]]
        tags = [{f"ssm:resourceTag/{tag['key']}": tag["value"] for tag in host.get_tags()} for host in hosts]
        instances = [f"arn:aws:ec2:{region}:{ACCOUNT}:instance/{host.id}" for host in hosts]
        return [(arn(f"document/{given['DocumentName']}"), {}), *zip(instances, tags, strict=True)]
    if operation == "PutEvents":
        return [(arn("event-bus/default"), {"events:source": entry["Source"]}) for entry in given["Entries"]]
    if service == "autoscaling" and not operation.startswith("Describe"):
        return [(arn(f"autoScalingGroup:id:autoScalingGroupName/{given.get('AutoScalingGroupName', 'of-it')}"), {})]
    names = {
        "TableName": lambda name: arn(f"table/{name}"),
        "SecretId": lambda name: arn(f"secret:{name}-AbCdEf"),
        "Name": lambda name: arn(f"parameter{name}"),
        "Bucket": lambda name: f"arn:aws:s3:::{name}/{given['Key']}",
        "HostedZoneId": lambda zone: f"arn:aws:route53:::hostedzone/{zone}",
        "QueueUrl": lambda url: arn(url.rpartition("/")[2]),
        **dict.fromkeys(("RoleArn", "TopicArn", "stateMachineArn"), str),
        "name": lambda name: arn(f"cluster/{name}"),
    }
    return [(next((name(given[key]) for key, name in names.items() if key in given), "*"), {})]


def allows(statement, action, resource, keys):
    conditions = [item for operator in statement.get("Condition", {}).values() for item in operator.items()]
    return (
        statement["Effect"] == "Allow"
        and action in listed(statement["Action"])
        and any(fnmatchcase(resource, pattern) for pattern in listed(statement["Resource"]))
        and all(key in keys and any(fnmatchcase(keys[key], v) for v in listed(values)) for key, values in conditions)
    )


def _checked(client, operation, given):
    credentials = client._get_credentials()
    if actor := _acting.get(credentials and credentials.access_key):
        stack, role, policies = actor
        service = client.meta.service_model.service_name
        action = f"{_PREFIXES.get(service, service)}:{operation}"
        action = _ACTIONS.get(action, action)
        for resource, keys in _resources(service, operation, given, client.meta.region_name):
            granting = [
                name for name, found in policies.items() if any(allows(s, action, resource, keys) for s in found)
            ]
            if not granting:
                stack.lab.denied.append((role, action, resource))
                raise ClientError({"Error": {"Code": "AccessDenied", "Message": f"{action} on {resource}"}}, operation)
            stack.used.update((role, name, action) for name in granting)
    return _call(client, operation, given)


def enforce(stack, fix):
    """A function's calls are known by the access key in its environment."""
    BaseClient._make_api_call, role = _checked, stack.template.role_of(stack.functions[fix])
    _acting[f"{stack.name}.{fix}"] = (stack, role, stack.template.policies(role))

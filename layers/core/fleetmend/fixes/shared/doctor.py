"""The doctor's check of EC2, in each configured account and region."""

from collections.abc import Collection
from functools import partial

from fleetmend.core.checks import Examiner, Finding
from fleetmend.systems.aws import Aws
from fleetmend.systems.ec2 import Ec2

_NO_SUCH_ID = "i-00000000000000000"
_NOT_SET_UP = Finding(
    "warning",
    "AWS is not set up, so EC2 is not asked, and nothing is removed that it could speak for",
    "set AWS_REGION, or `accounts: []` in the config if no host is on EC2",
)


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    """The need `absence` is for the listings behind weak evidence."""
    accounts = doctor.context.config.accounts
    filters = {"describe_instances": "instance-id"}
    if "absence" in needs:
        filters |= {"describe_subnets": "subnet-id", "describe_network_interfaces": "network-interface-id"}

    def every_scope() -> str:
        scopes = Ec2(accounts, Aws()).scopes
        for aws in scopes:
            for operation, name in filters.items():
                probe = partial(aws.call, "ec2", operation, Filters=[{"Name": name, "Values": [_NO_SUCH_ID]}])
                doctor.check(f"aws {aws.name}", operation, probe)
        return f"{len(scopes)} in all, counting each region"

    if accounts and doctor.context.without_aws:
        doctor.check("aws", "accounts", lambda: _NOT_SET_UP)
    elif accounts:
        doctor.check("aws", "accounts", every_scope)

"""The doctor's check of EC2, in each configured account and region."""

from collections.abc import Collection
from functools import partial

from fleetmend.core.checks import Examiner
from fleetmend.systems.aws import Aws
from fleetmend.systems.ec2 import Ec2

_NO_SUCH_ID = "i-00000000000000000"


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

    if accounts:
        doctor.check("aws", "accounts", every_scope)

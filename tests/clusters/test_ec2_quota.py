"""EC2 takes 200 filter values in a request, over all of its filters."""

import pytest
from botocore.exceptions import ClientError

from fleetmend.core.config import Account
from fleetmend.systems.aws import Aws
from fleetmend.systems.ec2 import Ec2

pytestmark = pytest.mark.no_cluster

UNUSED = [f"10.9.{number // 200}.{number % 200}" for number in range(400)]


@pytest.fixture(scope="module")
def host(lab):
    return lab.launch()


def ec2_for(lab, host, vpcs):
    """The host's VPC, and as many others as make up the number."""
    (reservation,) = lab.cloud.client("ec2").describe_instances(InstanceIds=[host.id])["Reservations"]
    others = [f"vpc-{number:017x}" for number in range(vpcs - 1)]
    return Ec2([Account(vpcs=[*others, reservation["Instances"][0]["VpcId"]])], Aws())


def test_the_lab_refuses_201_filter_values(lab):
    filters = [{"Name": "private-ip-address", "Values": UNUSED[:200]}, {"Name": "vpc-id", "Values": ["vpc-1"]}]
    with pytest.raises(ClientError, match="FilterLimitExceeded"):
        lab.cloud.client("ec2").describe_instances(Filters=filters)


@pytest.mark.parametrize("vpcs", [1, 200])
def test_hundreds_of_addresses_are_looked_up_in_the_configured_vpcs(lab, host, vpcs):
    found = ec2_for(lab, host, vpcs).by_address([*UNUSED, host.address])
    assert [instance.id for instance in found] == [host.id]


def test_an_address_in_another_vpc_has_no_holder(lab, host):
    lab.cloud.launch(lab.cloud.subnet("10.8.0.0/24"), "10.8.0.5")
    assert ec2_for(lab, host, 1).by_address(["10.8.0.5"]) == []


def test_subnets_and_interfaces_are_listed_for_200_vpcs(lab, host):
    ec2 = ec2_for(lab, host, 200)
    assert [subnet.holds(host.address) for subnet in ec2.subnets()] == [True]
    assert host.address in ec2.interfaces()

"""EC2 as the witness of which hosts exist, across the configured accounts and regions."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from ipaddress import IPv4Network

from fleetmend.core.config import Account
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import NO_SUCH_HOST, Instance, Interface, Subnet
from fleetmend.core.model import Json
from fleetmend.core.values import chunks
from fleetmend.systems.aws import Aws

_FILTER_VALUES = 200
"""How many values EC2 takes in one request, over all of its filters."""


class Ec2:
    """The `Provider` for AWS. It only reads, and raises if any account or region that it asks does not answer."""

    def __init__(self, accounts: Sequence[Account], own: Aws) -> None:
        self._accounts = accounts
        self._own = own

    @cached_property
    def scopes(self) -> list[Aws]:
        """Each configured account, in each of its regions."""
        return [Aws(account, region) for account in self._accounts for region in account.regions or (None,)]

    def by_id(self, ids: Collection[str]) -> list[Instance]:
        # Unlike `InstanceIds`, a filter does not fail over an id that EC2 has forgotten.
        return self._in_every_scope("instance-id", ids, in_any_vpc=True)

    def by_address(self, addresses: Collection[str]) -> list[Instance]:
        return _not_terminated(self._in_every_scope("private-ip-address", addresses))

    def own(self, ids: Sequence[str]) -> list[Instance]:
        """In the caller's own account and region."""
        found = []
        for chunk in chunks(ids, _FILTER_VALUES):
            found += self._in_own_scope([_filter("instance-id", chunk)])
        return found

    def select(self, ids: Sequence[str], tags: Mapping[str, str]) -> list[Instance]:
        """Hosts for SSM to reach, which is only in the caller's own account and region. Raises if one is missing."""
        tag_filters = [_filter(f"tag:{key}", [value]) for key, value in tags.items()]
        found = _not_terminated(self.own(ids) if ids else self._in_own_scope(tag_filters))
        if not found or len(found) < len(set(ids)):
            missing = sorted(set(ids) - {instance.id for instance in found})
            wanted = ", ".join(missing) or f"with the tags {dict(tags)}"
            raise RemoteError(f"{self._own.name} has no instance {wanted}", code=NO_SUCH_HOST)
        return sorted(found, key=lambda instance: instance.id)

    def subnets(self) -> list[Subnet]:
        return [
            Subnet(network=IPv4Network(subnet["CidrBlock"]), vpc=subnet["VpcId"], owner=subnet["OwnerId"])
            for aws in self.scopes
            for subnet in aws.pages("ec2", "describe_subnets", "Subnets", Filters=_vpc_filters(aws))
            if subnet.get("CidrBlock")
        ]

    def interfaces(self) -> Mapping[str, Sequence[Interface]]:
        by_address = defaultdict(list)
        for aws in self.scopes:
            arguments = _listing_arguments(_vpc_filters(aws))
            for raw in aws.pages("ec2", "describe_network_interfaces", "NetworkInterfaces", **arguments):
                interface = _interface(raw)
                for address in set(_addresses(raw)):
                    by_address[address].append(interface)
        return dict(by_address)

    def _in_own_scope(self, filters: list[Json]) -> list[Instance]:
        return [_instance(raw) for raw in _describe_instances(self._own, filters)]

    def _in_every_scope(self, name: str, values: Collection[str], *, in_any_vpc: bool = False) -> list[Instance]:
        """The VPCs are matched here and not by a filter, because they alone can use up a request's values."""
        found: dict[str, Instance] = {}
        for chunk in chunks(sorted(values), _FILTER_VALUES):
            for aws in self.scopes:
                for raw in _describe_instances(aws, [_filter(name, chunk)]):
                    if in_any_vpc or not aws.account.vpcs or raw.get("VpcId") in aws.account.vpcs:
                        found[raw["InstanceId"]] = _instance(raw)
        return list(found.values())


def _describe_instances(aws: Aws, filters: list[Json]) -> list[Json]:
    reservations = aws.pages("ec2", "describe_instances", "Reservations", **_listing_arguments(filters))
    return [raw for reservation in reservations for raw in reservation["Instances"]]


def _listing_arguments(filters: list[Json]) -> Json:
    return {"Filters": filters, "IncludeManagedResources": True, "PaginationConfig": {"PageSize": 1000}}


def _filter(name: str, values: Iterable[str]) -> Json:
    return {"Name": name, "Values": list(values)}


def _vpc_filters(aws: Aws) -> list[Json]:
    return [_filter("vpc-id", aws.account.vpcs)] if aws.account.vpcs else []


def _not_terminated(instances: Iterable[Instance]) -> list[Instance]:
    return [instance for instance in instances if instance.state != "terminated"]


def _addresses(interface: Json) -> Iterator[str]:
    if primary := interface.get("PrivateIpAddress"):
        yield primary
    yield from _listed_addresses(interface)
    for prefix in interface.get("Ipv4Prefixes", ()):
        yield from map(str, IPv4Network(prefix["Ipv4Prefix"]))


def _listed_addresses(interface: Json) -> list[str]:
    return [entry["PrivateIpAddress"] for entry in interface.get("PrivateIpAddresses", ())]


def _attached_at(interface: Json) -> datetime | None:
    attached: datetime | None = interface.get("Attachment", {}).get("AttachTime")
    return attached


def _interface(raw: Json) -> Interface:
    attached = _attached_at(raw)
    return Interface(
        id=raw["NetworkInterfaceId"],
        vpc=raw["VpcId"],
        owner=raw["OwnerId"],
        since=attached.timestamp() if attached else 0,
    )


def _instance(raw: Json) -> Instance:
    interfaces = raw.get("NetworkInterfaces", ())
    addresses = {address for interface in interfaces for address in _listed_addresses(interface)}
    # LaunchTime moves with every start; an interface's attachment does not.
    times = [raw["LaunchTime"], *map(_attached_at, interfaces)]
    return Instance(
        id=raw["InstanceId"],
        state=raw["State"]["Name"],
        address=raw.get("PrivateIpAddress", ""),
        since=min(when.timestamp() for when in times if when),
        tags={tag["Key"]: tag["Value"] for tag in raw.get("Tags", ())},
        other_addresses=tuple(sorted(addresses - {raw.get("PrivateIpAddress")})),
        started=raw["LaunchTime"].timestamp(),
    )

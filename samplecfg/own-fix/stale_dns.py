"""stale-dns: deletes the Route 53 record of a host that is gone, such as i-0123456789abcdef0.hosts.example.com."""

from collections.abc import Sequence
from typing import Any

import fleetmend as fm

Record = dict[str, Any]


class Section(fm.Strict):
    """`plugins.stale-dns` in the config."""

    zones: tuple[fm.Name, ...]


class StaleDns(fm.Fix[list[tuple[Record, fm.Testimony]]]):
    """The fix for one hosted zone."""

    name = "stale-dns"

    def __init__(self, zone: str, context: fm.Context, request: fm.Request) -> None:
        super().__init__("route53", zone)
        self.aws, self.ec2, self.named = context.aws, context.provider, request.instance_ids

    def observe(self) -> list[tuple[Record, fm.Testimony]]:
        zone = self.aws.pages("route53", "list_resource_record_sets", "ResourceRecordSets", HostedZoneId=self.cluster)
        records = [r for r in zone if r["Type"] == "A" and "ResourceRecords" in r and fm.instance_in(r["Name"])]
        instances = {found.id: found for found in self.ec2.by_id({fm.instance_in(r["Name"]) for r in records})}
        subnets, held = self.ec2.subnets(), self.ec2.interfaces()

        def ask_ec2(record: Record) -> fm.Testimony:
            if instance := instances.get(fm.instance_in(record["Name"])):
                said = f"EC2 says that {instance.id} is {instance.state}" + (", and exempt" if instance.ignored else "")
                return fm.gone(said) if instance.state == "terminated" and not instance.ignored else fm.alive(said)
            for address in (entry["Value"] for entry in record["ResourceRecords"]):
                if not instances or address in held or not any(subnet.holds(address) for subnet in subnets):
                    return fm.unknown(f"EC2 does not know the host, but cannot say that {address} is vacant")
            return fm.gone("EC2 does not know the host, and nothing holds its address", weak=True)

        return [(record, ask_ec2(record)) for record in records]

    def plan(self, seen: list[tuple[Record, fm.Testimony]]) -> fm.Plan:
        plan = fm.Plan(population=len(seen))
        for record, testimony in seen:
            name, host, verdict = record["Name"], fm.instance_in(record["Name"]), fm.weigh([testimony])
            if self.named and host not in self.named:
                continue
            if verdict.removes:
                weak = verdict.kind == "weak"
                plan.actions.append(fm.Action("delete-record", name, verdict.why, weak=weak, host=host, data=record))
            else:
                plan.skipped.append(fm.Skip(name, verdict.why, host))
        return plan

    def apply(self, actions: Sequence[fm.Action]) -> list[fm.Outcome]:
        """Route 53 deletes a record only if it still is what the plan saw."""
        batch = {"Changes": [{"Action": "DELETE", "ResourceRecordSet": action.data} for action in actions]}
        self.aws.call("route53", "change_resource_record_sets", HostedZoneId=self.cluster, ChangeBatch=batch)
        return [fm.DONE] * len(actions)


def build(context: fm.Context, request: fm.Request) -> list[StaleDns]:
    return [StaleDns(zone, context, request) for zone in context.config.section(SPEC.name, Section).zones]


SPEC = fm.Spec(name="stale-dns", module=__name__, config=Section, options=(fm.INSTANCE_OPTION,), events=fm.HOST_EVENTS)

"""stale-dns: deletes the A record of a terminated host, such as i-0123456789abcdef0.hosts.example.com."""

from collections.abc import Sequence
from typing import Any

import fleetmend as fm

Seen = tuple[dict[str, Any], str, fm.Testimony]  # A record, the instance that it is named after, and EC2's word.
PLAIN = {"Name", "Type", "TTL", "ResourceRecords"}  # An alias or a weighted record has other keys.


class Section(fm.Strict):
    """`plugins.stale-dns` in the config."""

    zone: fm.Name


class StaleDns(fm.Fix[list[Seen]]):
    """The fix for one hosted zone, whose id is the name of its cluster."""

    name = "stale-dns"

    def __init__(self, zone: str, context: fm.Context, request: fm.Request) -> None:
        super().__init__("route53", zone)
        self.aws, self.ec2, self.named = context.aws, context.provider, request.instance_ids

    def observe(self) -> list[Seen]:
        zone = self.aws.pages("route53", "list_resource_record_sets", "ResourceRecordSets", HostedZoneId=self.cluster)
        records = [(r, r["Name"].split(".")[0]) for r in zone if r["Type"] == "A" and r.keys() == PLAIN]
        ids = {name for _, name in records if name == fm.instance_in(name) and (name in self.named or not self.named)}
        instances = {instance.id: instance for instance in self.ec2.by_id(sorted(ids))}
        subnets, held = self.ec2.subnets(), self.ec2.interfaces()

        def ask_ec2(instance: fm.Instance, record: dict[str, Any]) -> fm.Testimony:
            if instance.state != "terminated" or instance.ignored:
                return fm.alive(f"{instance.id} is {'exempt' if instance.ignored else instance.state}")
            for address in (entry["Value"] for entry in record["ResourceRecords"]):
                if address in held or not any(subnet.holds(address) for subnet in subnets):
                    return fm.unknown(f"{instance.id} is terminated, but another host may have {address}")
            # No proof, because a network that EC2 does not show may use the same addresses.
            return fm.gone(f"{instance.id} is terminated, and nothing holds its address", weak=True)

        return [(record, host, ask_ec2(instances[host], record)) for record, host in records if host in instances]

    def plan(self, seen: list[Seen]) -> fm.Plan:
        plan = fm.Plan(population=len(seen))
        for record, host, testimony in seen:
            name, verdict = record["Name"], fm.weigh([testimony])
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
    return [StaleDns(context.config.section(SPEC.name, Section).zone, context, request)]


SPEC = fm.Spec(name="stale-dns", module=__name__, config=Section, options=(fm.INSTANCE_OPTION,), events=fm.HOST_EVENTS)

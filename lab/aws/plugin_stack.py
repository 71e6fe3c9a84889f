"""The sample plugin's stack, deployed beside a fleetmend stack, and the hosted zone that it cleans."""

import uuid

from lab.aws.stack import Stack
from lab.aws.template import Template

FOLDER = "samplecfg/own-fix"


class Zone:
    """A hosted zone with a record for each host."""

    def __init__(self, lab):
        self._route53 = lab.cloud.client("route53")
        created = self._route53.create_hosted_zone(Name="hosts.example.com", CallerReference=uuid.uuid4().hex)
        self.id = created["HostedZone"]["Id"].rpartition("/")[2]

    def add(self, host, *, name="{id}", address=None):
        name = f"{name.format(id=host.id)}.hosts.example.com."
        record = {"Name": name, "Type": "A", "TTL": 60, "ResourceRecords": [{"Value": address or host.address}]}
        changes = [{"Action": "CREATE", "ResourceRecordSet": record}]
        self._route53.change_resource_record_sets(HostedZoneId=self.id, ChangeBatch={"Changes": changes})
        return host

    def hosts(self):
        records = self._route53.list_resource_record_sets(HostedZoneId=self.id)["ResourceRecordSets"]
        return {record["Name"].partition(".")[0] for record in records if record["Type"] == "A"}


class PluginStack(Stack):
    def __init__(self, main, zone, **parameters):
        self._begin(main.lab)
        given = {"FleetmendStack": main.name, "Layer": main.template.outputs["Layer"], "Zone": zone.id}
        given |= {"Config": main.template.ref("Config"), "ConfigLayer": main.template.outputs.get("ConfigLayer", "")}
        self.bundle = main.bundle
        self._take(Template(given | parameters, f"{FOLDER}/template.yaml", self.name, imports=main.template.exports))
        self.template.resources["BasePolicy"] = main.template.resources["BasePolicy"]
        self.lab.stacks.append(self)

    def folder(self, fix):
        return FOLDER

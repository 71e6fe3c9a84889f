"""Which functions get an event. The template's own rules decide that."""

import json
from functools import cache

from moto.events.models import EventPattern

from lab.aws.template import Template
from lab.simulation.fleet.calls import WORKFLOWS
from lab.simulation.fleet.setup import OUR_GROUPS
from lab.simulation.peers.setup import ETCD


class Rules:
    """Those of a stack with these systems."""

    def __init__(self, systems):
        parameters = {f"{system}Address": "127.0.0.1:1" for system in systems if system != ETCD}
        template = Template(parameters | {"Etcd": str(ETCD in systems).lower(), "NomadGroups": OUR_GROUPS})
        self._targets = [
            (EventPattern.load(json.dumps(rule["EventPattern"])), target["Id"])
            for rule in template.of_type("AWS::Events::Rule").values()
            for target in rule["Targets"]
            if "EventPattern" in rule and target["Id"] in WORKFLOWS
        ]

    def functions_for(self, event):
        return [function for pattern, function in self._targets if pattern.matches_event(event)]


rules_for = cache(Rules)

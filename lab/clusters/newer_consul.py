"""Consul 1.16's answers, where they differ from 1.7's: a relay in front of each real agent.

The differences are taken from Consul's source. No newer Consul has been run against them.
"""

from contextlib import ExitStack
from functools import partial

from lab.clusters.relay import Answer, Relay

PORT = 18500
FILTERED = "X-Consul-Results-Filtered-By-ACLs"
_LISTS = ("catalog/", "health/", "agent/members", "agent/services", "agent/checks")


class NewerConsul(ExitStack):
    def __init__(self, cluster, *agents):
        super().__init__()
        self.cluster = cluster
        self.limited = lambda call: 0
        """The status, 429 or 503, with which `request_limits` refuses a call."""
        self.in_a_segment = set()
        """The names of the members that only `segment=_all` lists."""
        hosts = [*cluster.servers, *agents]
        self.relays = [self.enter_context(Relay(cluster.lab, partial(self._answer, h), h.address, PORT)) for h in hosts]

    def settings(self, **changes):
        zombies = {"agent_port": PORT, "agent_networks": f"{self.cluster.lab.net}.0.0/16"}
        return {"address": self.relays[0].address, "token": self.cluster.token, "zombies": zombies} | changes

    def _answer(self, host, call):
        if status := self.limited(call):
            return Answer(status, "rate limit exceeded, try again later or against a different server")
        instance = call.path.removeprefix("agent/service/deregister/")
        if instance != call.path and self._lacks(host, instance):
            return Answer(404, f'Unknown service ID "{instance}". Ensure that the service ID is passed.')
        answer = call.send_to(host)
        if answer.status == 404 and call.path.startswith("agent/health/service/id/"):
            return Answer(404, "ServiceId not found")
        if answer.status == 200 and call.method == "GET" and call.path.startswith(_LISTS):
            if call.token and _size(answer) < _size(call.send_to(host, self.cluster.root_token)):
                answer.headers[FILTERED] = "true"
            answer.body = _null_for_no_meta(answer.body)
        if answer.status == 200 and call.path == "agent/members" and call.query.get("segment") != "_all":
            answer.body = [member for member in answer.body if member["Name"] not in self.in_a_segment]
        return answer

    def _lacks(self, host, instance):
        return self.cluster.api("GET", f"agent/service/{instance}", on=host, allow=(404,)) is None


def _size(answer):
    body = answer.body or ()
    return len(body["Services"] or ()) if "Node" in body and "Services" in body else len(body)


def _null_for_no_meta(value):
    if isinstance(value, list):
        return [_null_for_no_meta(item) for item in value]
    if not isinstance(value, dict):
        return value
    converted = {key: _null_for_no_meta(item) for key, item in value.items()}
    if "Meta" in value and not any((value["Meta"] or {}).values()):
        converted["Meta"] = None
    return converted

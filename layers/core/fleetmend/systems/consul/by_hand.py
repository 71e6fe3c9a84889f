"""The commands with which an operator removes a service instance that fleetmend cannot, using their own token."""

import json
import shlex
from urllib.parse import quote, urlencode

from fleetmend.core.model import Json
from fleetmend.systems.consul import addressable
from fleetmend.systems.consul.catalog import scope


def from_the_catalog(item: Json, cluster_url: str) -> str:
    return _curl(f"{cluster_url}/v1/catalog/deregister", {"Node": item["Node"]["Node"]} | _identity(item["Service"]))


def through_its_agent(item: Json, agent_url: str) -> str:
    service = item["Service"]
    if not addressable(service["ID"]):  # The agent then drops it by itself, within two minutes.
        reaper = {"Name": f"reap-{service['CreateIndex']}", "TTL": "1s", "DeregisterCriticalServiceAfter": "1m"}
        return _curl(f"{agent_url}/v1/agent/check/register", reaper | _identity(service))
    query = f"?{urlencode(scope(service))}" if scope(service) else ""
    return _curl(f"{agent_url}/v1/agent/service/deregister/{quote(service['ID'])}{query}")


def on_its_host(item: Json) -> str:
    """For an agent that listens on 127.0.0.1 only, as agents do by default."""
    service = item["Service"]
    if not addressable(service["ID"]):
        return through_its_agent(item, "http://127.0.0.1:8500")
    where = [f"-{key.lower()}={service[key]}" for key in ("Namespace", "Partition") if service.get(key)]
    return shlex.join(["consul", "services", "deregister", *where, f"-id={service['ID']}"])


def _identity(service: Json) -> Json:
    return {key: service[key] for key in ("Namespace", "Partition") if key in service} | {"ServiceID": service["ID"]}


def _curl(url: str, body: Json | None = None) -> str:
    data = f" -d {shlex.quote(json.dumps(body))}" if body else ""
    return f'curl -X PUT -H "X-Consul-Token: $CONSUL_HTTP_TOKEN"{data} {shlex.quote(url)}'

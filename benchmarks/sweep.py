"""A repeated sweep with nothing to do, over a small fleet and a large one."""

import uuid

from benchmarks import figure, spread
from lab.aws.stack import Stack
from lab.clusters import crowd
from lab.clusters.consul import ConsulCluster
from lab.clusters.nomad import NomadCluster
from lab.clusters.relay import Answer, Relay


def enlarged(consul, instances):
    """Gossip needs a process for each member. So this passes calls on to a real Consul, and lengthens two lists."""
    member, entry = consul.api("GET", "agent/members")[0], consul.api("GET", "catalog/nodes")[0]
    lists = {"agent/members": [member], "catalog/nodes": [entry]}
    for instance, address in instances:
        node, name = str(uuid.uuid4()), f"web-{address}"
        lists["agent/members"].append(member | {"Name": name, "Addr": address, "Tags": member["Tags"] | {"id": node}})
        lists["catalog/nodes"].append(
            entry | {"Node": name, "ID": node, "Address": address, "Meta": {"instance-id": instance}}
        )

    def answer(call):
        return Answer(200, lists[call.path]) if call.path in lists else call.send_to(consul.servers[0])

    return {"address": Relay(consul.lab, answer).address, "token": consul.token}


def measure(lab, built):
    consul, nomad, instances = ConsulCluster(lab), NomadCluster(lab, min_heartbeat_ttl="2h"), []
    for size in (500, 5000):
        new = crowd.launch(lab, size - len(instances))
        crowd.register(nomad, new)
        instances += new
        assert list(nomad.nodes().values()) == ["ready"] * size
        stack = Stack(lab, {"consul": [enlarged(consul, instances)], "nomad": [nomad.settings()]})
        for fix in ("consul-hosts", "nomad-clients"):
            first, *runs = (built.invoke(stack, fix, {}, lifetime=900) for _ in range(6))
            assert {ran["reply"]["status"] for ran in runs} == {"done"}, runs[0]["reply"]
            cost = f"{max(ran['megabytes'] for ran in runs):.0f} MB, {runs[0]['calls']} calls"
            times = spread([ran["seconds"] for ran in runs])
            figure(f"`{fix}`, {size:,} nodes", f"{times}, {cost}; the first sweep made {first['calls']:,} calls")

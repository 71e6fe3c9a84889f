from urllib.parse import quote

import pytest

from fleetmend.fixes.consul.pods import witness as pod_witness
from lab.clusters.consul import ConsulCluster
from lab.process import until


@pytest.fixture(scope="module")
def cluster(lab):
    made = ConsulCluster(lab)
    made.agent, made.other = made.add(), made.add()
    return made


@pytest.fixture
def consul(cluster, lab, cli):
    def configure(**changes):
        zombies = {"agent_networks": f"{lab.net}.0.0/16"} | changes.pop("zombies", {})
        cli.config = {"accounts": [], "consul": [cluster.settings(zombies=zombies, **changes)]}

    cluster.configure = configure
    configure()
    cli.env = {"AWS_REGION": "", "AWS_ACCESS_KEY_ID": "", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"}
    yield cluster
    for agent in (cluster.agent, cluster.other, *cluster.servers):
        cluster.api("PUT", "agent/maintenance?enable=false", on=agent)
        for instance in cluster.api("GET", "agent/services", on=agent):
            cluster.api("PUT", f"agent/service/deregister/{quote(instance)}", on=agent)
    for node in cluster.catalog() - cluster.members().keys():
        cluster.api("PUT", "catalog/deregister", {"Node": node})
    until(lambda: cluster.services() == set(), "an empty catalog for the next test", 10)


@pytest.fixture
def sweep(cli):
    return lambda *options, **config: cli("apply", "consul-zombies", *options, **config)


@pytest.fixture
def soon(monkeypatch):
    """The second look comes after one second."""
    monkeypatch.setattr(pod_witness, "SECOND_LOOK", 1)

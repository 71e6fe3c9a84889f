"""A gateway in front of Nomad that answers by itself."""

import pytest

from tests.unit.builders.nomad_api import Cluster


def dead_client(cluster):
    cluster.client("dead")
    cluster.run("nomad-clients", "plan")
    cluster.ec2.terminate("dead")
    cluster.lose("dead")
    return "nomad-clients"


def orphaned_registration(cluster):
    cluster.registration("web-1", "collected", "purged")
    return "nomad-clients"


def left_server(cluster, region="east"):
    cluster.server("dead", region)
    cluster.run("nomad-servers", "plan")
    cluster.ec2.terminate("dead")
    cluster.members["dead"]["Status"] = "left"
    return "nomad-servers"


def failed_server(cluster):
    fix = left_server(cluster)
    cluster.members["dead"]["Status"] = "failed"
    return fix


def retired_region(cluster):
    return left_server(cluster, "west")


def stray_peer(cluster):
    cluster.peers.append("dead")
    fix = left_server(cluster)
    cluster.members["leader"]["Tags"]["build"] = "1.3.14"  # It cannot prune, so the only write is to raft.
    return fix


@pytest.mark.parametrize("answer", [{"message": "OK"}, {}, True], ids=str)
@pytest.mark.parametrize(
    "leftover", [dead_client, orphaned_registration, left_server, failed_server, retired_region, stray_peer]
)
def test_a_write_that_a_gateway_answers_ends_failed(monkeypatch, leftover, answer):
    cluster = Cluster(monkeypatch)
    fix = leftover(cluster)
    cluster.gateway = answer
    result = cluster.run(fix)
    assert result.status == "failed"
    assert [action.outcome for action in result.actions] == ["failed"]


def test_a_gateways_404_is_not_a_purged_node(monkeypatch):
    cluster = Cluster(monkeypatch)
    fix = dead_client(cluster)
    cluster.after_the_plan = lambda: cluster.errors.update({"get node/dead": 404})
    assert cluster.run(fix).status == "failed"

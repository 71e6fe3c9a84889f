"""What the calls that change Consul's catalog check for themselves, whatever their caller has judged."""

from unittest import mock

from fleetmend.core.model import Action, Outcome, Request
from fleetmend.fixes.consul.hosts.fix import ConsulHosts
from fleetmend.fixes.consul.zombies.restore import restore

NODE = {"ID": "n1", "Node": "web-1", "Address": "10.0.0.1", "ModifyIndex": 7}
SERF_HEALTH = {"Node": "web-1", "CheckID": "serfHealth", "Status": "critical", "ModifyIndex": 9}


def test_a_dead_hosts_node_is_deleted_only_at_the_indexes_of_the_last_look():
    record = {"node": NODE, "services": [], "checks": [SERF_HEALTH]}
    consul = mock.Mock(members=dict, node=lambda name: record, **{"config.name": "default"})
    consul.transact.return_value = {0: "index is stale"}
    action = Action("remove-host", target="web-1", evidence="terminated", key="n1", data={"address": "10.0.0.1"})
    outcomes = ConsulHosts(consul, mock.Mock(), Request()).apply([action])
    check, node = consul.transact.call_args.args[0]
    assert check["Check"]["Verb"] == node["Node"]["Verb"] == "delete-cas"
    assert check["Check"]["Check"]["ModifyIndex"] == 9
    assert node["Node"]["Node"]["ModifyIndex"] == 7
    assert outcomes == [Outcome("waiting", "its catalog entry changed")]


def test_undo_leaves_a_node_that_has_taken_the_name():
    consul = mock.Mock(get=lambda path: {"Node": NODE | {"ID": "n2"}})
    assert restore(consul, {"node": NODE}) == Outcome("kept", "another node has taken its node's name")
    assert consul.transact.mock_calls == []

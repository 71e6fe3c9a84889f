"""The released names of nomad-drain and of the hook, which are now adapters, still do their work."""

from unittest import mock

import pytest

from fleetmend.aws.hooks import lifecycle
from fleetmend.core.config import Config
from fleetmend.core.hosts import Instance
from fleetmend.core.model import DONE, Action, Request, new_run
from fleetmend.fixes import nomad_drain, nomad_leaving
from fleetmend.fixes.context import Context
from fleetmend.systems.autoscaling import AutoScaling
from lab.simulation.hosts.run import MemoryStore
from tests.unit.builders import NOW, steps
from tests.unit.builders.drain import HOOK, client, cluster, server

pytestmark = pytest.mark.no_cluster


def context():
    return Context(
        Config(nomad=[{"address": "nomad"}]), MemoryStore(), None, None, None, lambda: NOW, run_id=new_run(NOW)
    )


def planned(leaving, state, **seen):
    (fix,) = nomad_drain.build(context(), Request(mode="apply", instance_ids=[leaving.host.instance.id]))
    return fix.plan(nomad_drain.Seen(NOW, state, cluster(leaving), leaving.host, **seen))


def test_a_released_seen_is_planned():
    assert steps(planned(client(jobs=["web"]), {})) == ["drain-node c1"]


def test_a_released_state_is_gone_on_with():
    state = {"since": NOW, "deadline": NOW + 900, "server": False, "node": "c1", "jobs": {"default/web": 2}}
    empty = client(drain="complete", label="")
    assert planned(empty, state | {"drained": True}, running={"default/web": (1, 2)}).status == "waiting"
    assert planned(empty, state | {"drained": True}, running={"default/web": (2, 2)}).status == "done"


def test_a_cluster_names_a_servers_next_step():
    leader, follower = server("s1", leader=True), server("s2")
    found = nomad_leaving.Cluster(**vars(cluster(leader, follower, server("s3"), released=["s3"])))
    assert found.retirement(leader.host, (), True).action == "transfer-leadership"
    assert found.retirement(follower.host, (), True).action == "retire-server"
    assert found.released("s3")
    assert found.seats(follower.host)


def test_leaving_takes_the_released_actions():
    nomad = mock.Mock(**{"config.name": "default"})
    leaving, host = nomad_leaving.Leaving(nomad, context()), client().host

    assert leaving.apply(nomad_leaving.drain(host, "why", 2)) == DONE
    assert nomad.call.call_args.kwargs["body"]["DrainSpec"] == {"Deadline": 2 * 10**9}
    leaving.apply(nomad_leaving.eligibility(host.node, False, "why"))
    assert nomad.call.call_args.kwargs["body"] == {"Eligibility": "ineligible"}
    leaving.apply(Action("retire-server", "s2", "why", voter="s2", data={"name": "s2", "lasting": False}))
    nomad.remove_peer.assert_called_once_with("s2")


def test_leaving_looks_at_a_cluster():
    leader, made = server("s1", leader=True), context()
    nomad = mock.Mock(**{"config.name": "default", "members.return_value": {"s1": leader.host.server}})
    nomad.peers.return_value, nomad.nodes.return_value = [leader.peer], []
    made.ec2 = mock.Mock(**{"by_address.return_value": []})
    leaving = nomad_leaving.Leaving(nomad, made)
    leaving.note("s1", released=True)

    found = leaving.look([Instance("i-1", "running", "address-s1")], leaving=())

    assert found.hosts["i-1"].server == leader.host.server
    assert found.released("s1")


@pytest.fixture
def completed(monkeypatch):
    hooks = []
    monkeypatch.setattr(AutoScaling, "heartbeat", lambda _, hook: True)
    monkeypatch.setattr(AutoScaling, "complete", lambda _, hook: hooks.append(hook))
    return hooks


@pytest.mark.parametrize(("keep", "expected"), [(False, [HOOK]), (True, [])])
def test_the_end_of_the_block_completes_the_hook_unless_it_is_kept(completed, keep, expected):
    with lifecycle(Request(hook=HOOK)) as hold:
        hold.keep = keep
    assert completed == expected


def test_an_error_in_the_block_completes_no_hook(completed):
    with pytest.raises(RuntimeError), lifecycle(Request(hook=HOOK)):
        raise RuntimeError
    assert completed == []

"""A roll whose config changes, or leads to another cluster than the one that has its hosts."""

from functools import partial

import pytest

from fleetmend.core.config import Config
from fleetmend.core.errors import UsageError
from fleetmend.core.model import new_run
from fleetmend.core.state import Cell
from tests.unit.builders import NOW
from tests.unit.builders.roll import NEW, World
from tests.unit.builders.roll_consul import OLD_BUILD
from tests.unit.lifecycle.test_plan_roll_clusters import before_the_termination

ANOTHER_CLUSTER = "which has none of that cluster's servers"
WAY_OUT = "with a config that does not have"


@pytest.fixture
def world(monkeypatch):
    return partial(World, monkeypatch, consul=OLD_BUILD)


def lead_to_another_consul(made):
    """Returns the nodes of the roll's own."""
    own, made.consul.nodes = made.consul.nodes, {}
    made.consul.join("stranger", is_server=True)
    return own


def configure(made, **systems):
    changed = Config(**systems)
    made.config = made.config.model_copy(update={system: getattr(changed, system) for system in systems})


# ---- Another cluster


@pytest.mark.parametrize("nomad", [True, False], ids=["with Nomad", "Consul alone"])
@pytest.mark.parametrize("group", ["servers", "clients"])
def test_a_roll_takes_no_step_in_another_consul_and_goes_on_in_its_own(world, group, nomad):
    made = world(nomad=nomad, **{group: 3})
    made.take("start-maintenance")
    own = lead_to_another_consul(made)
    made.taken.clear()
    assert ANOTHER_CLUSTER in made.apply(until=lambda: made.now > NOW + 3000, pace=300).message
    assert made.taken == []
    made.consul.nodes = own
    assert made.apply().message == "replaced 3 instances"


def test_a_cancel_terminates_no_voter_while_the_config_leads_to_another_consul(world):
    made = world(servers=3)
    made.take("resize-group")
    own = lead_to_another_consul(made)
    assert "The cancel is on record" in made.cancel(until=lambda: made.now > NOW + 3000, pace=300).message
    assert made.terminated == []
    made.consul.nodes = own
    made.cancel()
    assert made.terminated == ["s4"]


@pytest.mark.parametrize("nomad", [True, False], ids=["with Nomad", "Consul alone"])
def test_a_roll_whose_consul_is_gone_for_good_ends_as_its_refusal_says(world, nomad):
    made = world(servers=3, zones="abc", nomad=nomad)
    made.take("resize-group")
    lead_to_another_consul(made)
    made.configure("consul", name="new")
    assert "servers stays larger by 1" in made.cancel(pace=300).message
    assert made.groups["servers"].rebalances
    assert made.terminated == []


def test_the_last_look_notices_another_consul(world, monkeypatch):
    made = world(clients=1, nomad=False)
    made.take("start-maintenance")
    before_the_termination(monkeypatch, lambda: lead_to_another_consul(made))
    assert ANOTHER_CLUSTER in made.one_pass().actions[0].detail
    assert made.terminated == []


def test_another_address_of_the_same_consul_will_do_for_clients(world):
    made = world(clients=2, nomad=False)
    made.take("start-maintenance")
    made.configure("consul", address="http://consul:8600")
    assert made.apply().message == "replaced 2 instances"


@pytest.mark.parametrize("nomad", [True, False], ids=["with Nomad", "Consul alone"])
def test_a_roll_goes_on_after_something_else_has_replaced_every_server(world, nomad):
    made = world(servers=3, nomad=nomad)
    made.take("resize-group")
    servers = made.groups["servers"]
    for host in servers.in_service:
        made.launch(servers, NEW)
        made.kill(host)
        host.listed = False
        del made.consul.nodes[host.name]
    made.leader = made["s5"]
    assert made.apply().status == "done"


@pytest.mark.parametrize("system", ["consul", "nomad"])
def test_a_roll_does_not_begin_in_a_cluster_that_knows_none_of_the_servers_on_record(world, system):
    made = world(servers=3)
    hosts = made.groups["servers"].hosts
    Cell(made.store, "servers", f"{system}/default").write([[host.name, host.id, True] for host in hosts])
    if system == "consul":
        lead_to_another_consul(made)
    else:
        made.leader = made._add("stranger", NEW, is_server=True)
        for host in hosts:
            host.listed = host.seated = False
    assert f"seen hosts of servers in {system.title()} default" in made.one_pass().message
    assert made.taken == []


# ---- Another roll of the same group


def test_a_roll_that_began_without_nomad_holds_its_group_until_it_is_cancelled(world):
    made = world(servers=3, zones="abc", nomad=False)
    made.take("resize-group")
    configure(made, nomad=[{"address": "nomad"}])
    assert made.one_pass(run=new_run(made.now + 1)).message.endswith(f"end it first: fleetmend cancel {made.run}")
    made.cancel()
    assert made.groups["servers"].size == (3, 3)
    assert made.groups["servers"].rebalances
    assert made.apply(run=new_run(made.now + 1)).message == "replaced 3 instances"


@pytest.mark.parametrize("nomad", [[], [{"name": "other", "address": "nomad"}]], ids=["removed", "renamed"])
def test_a_roll_holds_its_group_when_its_nomad_has_left_the_config(world, nomad):
    made = world(servers=3)
    made.take("resize-group")
    configure(made, nomad=nomad)
    assert "began in Nomad default is unfinished" in made.one_pass(run=new_run(made.now + 1)).message


def test_a_roll_under_another_key_holds_no_other_group(world):
    made = world(servers=3, clients=1, nomad=False)
    made.one_pass(groups=("servers",))
    configure(made, nomad=[{"address": "nomad"}])
    assert made.apply(groups=("clients",), run=new_run(made.now + 1)).message == "replaced 1 instance"


# ---- Doing without a cluster


def test_a_silent_consul_keeps_a_roll_from_starting_until_the_config_does_without_it(world):
    made = world(clients=2)
    made.fix, made.consul.answers = "nomad-roll", False
    assert WAY_OUT in made.one_pass().message
    configure(made, consul=[])
    assert made.apply().message == "replaced 2 instances"


def test_an_image_that_drops_consul_is_rolled_out_with_a_config_that_does_without_it(world):
    made = world(clients=2)
    made.fix, made.groups["clients"].joins_consul = "nomad-roll", False
    assert WAY_OUT in made.apply(pace=300).warnings[0]
    configure(made, consul=[])
    assert made.apply(run=new_run(made.now)).message == "replaced 2 instances"


@pytest.mark.parametrize("nomad", [True, False], ids=["with Nomad", "Consul alone"])
def test_naming_consul_as_the_cluster_says_what_the_flag_means(world, nomad):
    made = world(clients=1, nomad=nomad)
    made.configure("consul", name="lab")
    with pytest.raises(UsageError, match="--cluster names the Nomad cluster whose work it moves"):
        made.one_pass(cluster="lab")

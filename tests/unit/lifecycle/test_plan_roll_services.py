"""A roll ends no old host while the services that pass on it do not pass on the new ones."""

import pytest

from tests.unit.builders.roll import World
from tests.unit.builders.roll_consul import OLD_BUILD

PASSING, WARNING, CRITICAL = {"web": "passing"}, {"web": "warning"}, {"web": "critical"}


@pytest.fixture
def world(monkeypatch):
    def make(*services, nomad=False, **settings):
        """The services of c1, c2 and so on. The first half are the old hosts."""
        made = World(monkeypatch, clients=len(services) // 2, nomad=nomad, consul=OLD_BUILD, **settings)
        made.consul.services = {f"c{number}": dict(each) for number, each in enumerate(services, 1)}
        return made

    return make


def clients_of(made):
    return sorted(made.consul.nodes.keys() - {"elsewhere"})


@pytest.mark.parametrize("new", [CRITICAL, WARNING, {}], ids=["critical", "warning", "not registered"])
def test_a_service_that_does_not_pass_on_the_new_hosts_backs_the_roll_out(world, new):
    made = world(PASSING, PASSING, new, new)
    result = made.apply()
    assert result.status == "failed"
    assert "the service web passes on 0 of the new hosts of clients, and must pass on 1 before c1" in result.message
    assert clients_of(made) == ["c1", "c2"]
    assert not {"c1", "c2"} & set(made.targets("start-maintenance"))


def test_a_service_that_starts_slowly_is_waited_for(world):
    made = world(PASSING, CRITICAL)
    made.reach("draining")
    assert "the service web" in made.one_pass().message
    made.consul.services["c2"] = PASSING
    assert made.apply().message == "replaced 1 instance"


@pytest.mark.parametrize(("new", "serving"), [((PASSING, CRITICAL), "c3"), ((CRITICAL, PASSING), "c4")])
def test_each_old_host_needs_a_replacement_that_serves_and_the_back_out_keeps_that(world, new, serving):
    made = world(PASSING, PASSING, *new)
    assert made.apply().status == "failed"
    assert clients_of(made) == ["c2", serving]


def test_a_service_that_fails_after_the_withdrawal_keeps_the_old_host(world):
    made = world(PASSING, PASSING)
    made.take("start-maintenance")
    made.consul.services["c2"] = CRITICAL
    assert made.apply().status == "failed"
    assert clients_of(made) == ["c1"]
    assert made.consul.withdrawn == []


def test_a_service_that_the_new_hosts_have_lost_is_not_taken_for_pinned(world):
    made = world(PASSING, PASSING, PASSING, PASSING)
    made.take("terminate-instance")
    made.consul.services |= {"c3": {}, "c4": {}}
    assert made.apply().status == "failed"
    assert "c2" in clients_of(made)


@pytest.mark.parametrize(
    ("old", "new"),
    [(PASSING, PASSING), (WARNING, WARNING), (CRITICAL, {}), ({"consul": "passing"}, {})],
    ids=["it passes", "it warned before", "it failed before", "every server's own"],
)
def test_what_holds_no_old_host(world, old, new):
    result = world(old, old, new, new).apply()
    assert result.message == "replaced 2 instances"
    assert result.warnings == []


@pytest.mark.parametrize(("nomad", "status"), [(True, "done"), (False, "failed")])
def test_an_allocations_service_is_left_to_the_wait_for_its_job_if_the_roll_moves_that(world, nomad, status):
    assert world({"_nomad-task-web": "passing"}, {}, nomad=nomad).apply().status == status


def test_a_service_of_one_host_among_several_costs_a_warning(world):
    result = world({}, PASSING, {}, {}).apply()
    assert result.message == "replaced 2 instances"
    assert result.warnings == ["only c2 had the service web, so no new host had to serve it"]


def test_a_token_that_hides_services_costs_a_warning(world, monkeypatch):
    made = world({}, {})
    monkeypatch.setattr("fleetmend.systems.consul.Consul.allows", lambda _, resource, access: resource != "service")
    assert "not every service was checked in Consul default" in made.apply().warnings[0]

"""Unfinished work, when the name of its cluster comes to stand for another cluster, or for another address of it."""

import pytest

from fleetmend.app.unfinished import all_work
from fleetmend.core.errors import RemoteError
from fleetmend.core.state import Cell
from fleetmend.fixes.shared.server_list import KnownServer, ServerList
from fleetmend.systems.nomad import Nomad
from lab.simulation.fleet.calls import DRAIN, ROLL
from lab.simulation.fleet.run import Simulation
from lab.simulation.fleet.scheduler import Allocation, Job
from lab.simulation.fleet.setup import Setup
from lab.simulation.fleet.world import CLIENTS, SERVERS
from tests.simulation.fleets import advance_until, first, fleet_with, node_of, start_roll

PROD, OTHER = "http://nomad:4646", "http://other:4646"


class Rewired:
    """Stands between the fixes and the simulated Nomad."""

    def __init__(self):
        self.address = PROD
        self.answer = None
        """In the place of the simulated Nomad's."""
        self.servers_are_new = False

    def install(self, patch):
        init, call = Nomad.__init__, Nomad.call

        def connect(nomad, config, *given, **named):
            init(nomad, config.model_copy(update={"address": self.address}), *given, **named)

        def ask(nomad, method, *path, **named):
            if self.answer:
                return self.answer(method, path)
            if self.servers_are_new and path == ("agent", "members"):
                return staging(method, path)
            return call(nomad, method, *path, **named)

        patch.setattr(Nomad, "__init__", connect)
        patch.setattr(Nomad, "call", ask)

    def lead_to(self, address, answer=None):
        self.address, self.answer = address, answer


def staging(method, path):
    """A healthy cluster of one server. It fails the test on a write."""
    assert method == "get"
    member = {"Name": "s", "Addr": "192.0.2.1", "Status": "alive", "Tags": {"region": "global", "id": "s"}}
    seat = {"ID": "s", "Address": "192.0.2.1:4647", "Voter": True, "Leader": True, "Healthy": True}
    match path:
        case "status", "leader":
            return seat["Address"]
        case "agent", "members":
            return {"ServerRegion": "global", "Members": [member]}
        case "operator", *_:
            return {"Servers": [seat]}
        case ("nodes",) | ("allocations",):
            return []
    raise RemoteError(f"{path[0]} not found", status=404)


def silent(method, path):
    raise RemoteError("connection refused", code="unreachable")


@pytest.fixture
def fleet():
    with Simulation(0, Setup()) as simulation, pytest.MonkeyPatch.context() as patch:
        simulation.stack.pace = 10
        simulation.wire = Rewired()
        simulation.wire.install(patch)
        yield simulation


def work(fleet):
    """The roll, whose terminations begin drains of their own, or else the one drain."""
    (found,) = [found for _, found in list(all_work(fleet.edges.store, fixes=[ROLL])) or all_work(fleet.edges.store)]
    return found


def last_result(fleet):
    return fleet.stack.reports[-1].results[0]


def go_on(fleet, seconds):
    """The actions of that time."""
    since, until = len(fleet.stack.reports), fleet.story.now + seconds
    while fleet.story.now < until:
        fleet.advance()
    return [action.action for report in fleet.stack.reports[since:] for action in report.results[0].actions]


def reach(fleet, phase):
    advance_until(fleet, lambda: any(running.phase == phase for running in fleet.stack.running.values()))


def with_slow_work(fleet, group):
    fleet.world.scheduler.jobs.append(slow := Job("slow", 1, starts_in=1, stops_in=80))
    node_of(fleet, group).allocations.append(Allocation(slow, placed=0, runs_at=0))
    return first(fleet, group)


@pytest.fixture
def rolling(fleet):
    start_roll(fleet)
    reach(fleet, "draining")
    return fleet


@pytest.mark.parametrize(("address", "answer"), [(OTHER, staging), (PROD, staging), (OTHER, silent)])
def test_a_roll_takes_no_step_in_another_cluster_and_goes_on_in_its_own(rolling, address, answer):
    before = work(rolling)
    rolling.wire.lead_to(address, answer)
    assert go_on(rolling, 900) == []
    assert work(rolling) == before
    assert last_result(rolling).status == "refused"
    assert f"began in the Nomad cluster at {PROD}, and default is now {address}" in last_result(rolling).message
    rolling.wire.lead_to(PROD)
    rolling.settle()
    assert work(rolling).ended


def test_a_cancel_waits_for_the_works_own_cluster(rolling):
    rolling.wire.lead_to(OTHER, staging)
    rolling.stack.command(ROLL, cancel=work(rolling).run)
    assert go_on(rolling, 900) == []
    assert "The cancel is on record" in last_result(rolling).message
    rolling.wire.lead_to(PROD)
    rolling.settle()
    assert work(rolling).state.phase == "cancelled"


def test_another_address_of_the_same_cluster_will_do_while_its_servers_are_replaced(fleet):
    start_roll(fleet, SERVERS)
    reach(fleet, "growing")
    old = set(work(fleet).origin.servers)
    advance_until(fleet, lambda: work(fleet).state.replaced == 2)
    fleet.wire.lead_to(OTHER)
    fleet.settle()
    assert work(fleet).state.phase == "done"
    assert work(fleet).origin.addresses == (PROD, OTHER)
    assert set(work(fleet).origin.servers) - old


def test_a_client_that_the_work_knows_shows_the_cluster_too(rolling):
    rolling.wire.lead_to(OTHER)
    rolling.wire.servers_are_new = True
    go_on(rolling, 30)
    assert work(rolling).origin.addresses == (PROD, OTHER)


def forget_origin(fleet):
    cell = Cell(fleet.edges.store, "work", f"{ROLL}/default/")
    cell.change(lambda stored: {key: value for key, value in stored.items() if key != "origin"})


def test_work_without_a_note_goes_on(rolling):
    forget_origin(rolling)
    rolling.wire.lead_to(OTHER)
    rolling.settle()
    assert work(rolling).state.phase == "done"


def test_a_drain_by_hand_takes_no_step_in_another_cluster(fleet):
    host = with_slow_work(fleet, CLIENTS)
    fleet.stack.command(DRAIN, host.id, instance_ids=[host.id])
    reach(fleet, "draining")
    fleet.wire.lead_to(OTHER, staging)
    assert go_on(fleet, 60) == []
    assert last_result(fleet).status == "refused"
    assert work(fleet).state.phase == "draining"


@pytest.mark.parametrize("address", [OTHER, PROD])
def test_the_cancel_of_a_drain_waits_for_its_own_cluster(fleet, address):
    host = with_slow_work(fleet, CLIENTS)
    fleet.stack.command(DRAIN, host.id, instance_ids=[host.id])
    advance_until(fleet, lambda: node_of(fleet, CLIENTS).draining)
    fleet.wire.lead_to(address, staging)
    fleet.stack.command(DRAIN, host.id, cancel=work(fleet).run)
    assert go_on(fleet, 60) == []
    assert "The cancel is on record" in last_result(fleet).message
    fleet.wire.lead_to(PROD)
    fleet.stack.command(DRAIN, host.id, cancel=work(fleet).run)
    assert go_on(fleet, 120) == ["make-eligible"]


def test_a_hooks_client_is_held_until_its_deadline_and_no_longer(fleet):
    fleet.world.groups[CLIENTS].launches = False
    fleet.world.scaling.take_away(with_slow_work(fleet, CLIENTS))
    reach(fleet, "draining")
    fleet.wire.lead_to(OTHER, staging)
    assert go_on(fleet, work(fleet).state.deadline - fleet.story.now - 30) == []
    assert "began in the Nomad cluster at" in last_result(fleet).message
    assert go_on(fleet, 60) == ["release-host"]


def test_a_hooks_server_is_held_until_its_own_cluster_answers(fleet):
    fleet.world.groups[SERVERS].desired -= 1
    fleet.world.scaling.take_away(first(fleet, SERVERS))
    reach(fleet, "retiring")
    fleet.wire.lead_to(OTHER, staging)
    assert go_on(fleet, 600) == []
    fleet.wire.lead_to(PROD)
    assert "release-host" in go_on(fleet, 120)


def test_a_swept_nomad_server_is_not_released_on_the_word_of_another_cluster():
    with fleet_with() as fleet, pytest.MonkeyPatch.context() as patch:
        rewired = Rewired()
        rewired.install(patch)
        host = first(fleet, SERVERS)
        seat = fleet.world.nomad.servers[host]
        row = KnownServer(host.address, host.id, seated=True, id=seat.id, lineage=seat.id)
        Cell(fleet.edges.store, "servers", "nomad/default").write([list(row)])
        rewired.lead_to(PROD, staging)
        fleet.world.scaling.take_away(host)
        advance_until(fleet, lambda: any("may be another cluster" in line for line in fleet.story.lines))
        assert host.let_go is None


def test_a_roll_that_replaces_every_server_between_two_sweeps_is_not_held_at_the_last():
    with fleet_with() as fleet:
        old = list(fleet.world.groups[SERVERS].hosts)
        fleet.stack.command("ledger", cluster="default")
        fleet.settle()
        assert len(ServerList(fleet.edges.store, "nomad/default").read()) == 3

        start_roll(fleet, SERVERS)
        fleet.settle()

        assert [host.state for host in old] == ["terminated"] * 3
        assert not any("may be another cluster" in line for line in fleet.story.lines)

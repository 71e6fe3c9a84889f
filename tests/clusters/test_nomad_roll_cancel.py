"""A roll on real Nomad that is cancelled, or interrupted while somebody changes its group. The tests share a fleet."""

import json
import time

import pytest

from fleetmend.app.context import load_context
from fleetmend.app.runner import run_pass
from fleetmend.core.model import Request, new_run
from fleetmend.core.settings import Settings
from lab.clusters.fleet import Fleet
from lab.clusters.nomad import REGION
from lab.process import until


class Roll:
    """One roll of one group, a pass at a time."""

    def __init__(self, fleet, group, cli, **settings):
        cli.config = {"nomad": [fleet.settings(roll=settings)]}
        config = cli.directory / "roll.yaml"
        config.write_text(json.dumps(cli.config))
        self.environ = {"FLEETMEND_STATE": str(cli.state), "FLEETMEND_CONFIG": str(config)}
        self.group, self.run = group, new_run(time.time())

    def one_pass(self, names, **request):
        context = load_context(Settings.read(self.environ))
        (result,) = run_pass(context, names, Request(mode="apply", **request), self.run, time.time() + 180).results
        print(result.work, result.message)
        return result

    def reach(self, phase, action=""):
        """Stops after the first pass that is in this phase, and has taken this step."""

        def reached():
            result = self.one_pass(["nomad-roll"], groups=[self.group.name])
            assert result.retry_after, f"the roll ended before {phase}: {result.message}"
            taken = {taken.action for taken in result.actions if taken.outcome == "done"}
            return result.work["phase"] == phase and (not action or action in taken)

        until(reached, f"the phase {phase}", seconds=120, pause=0.3)

    def cancel(self):
        def ended():
            result = self.one_pass([], cancel=self.run)
            return None if result.retry_after else result

        return until(ended, "the cancel", seconds=120, pause=0.3)


@pytest.fixture(scope="module")
def fleet(lab):
    """Three servers, and two clients with a job."""
    made = Fleet(lab, clients=2)
    made.nomad.run_job("web", 2)
    return made


def assert_as_it_began(fleet):
    nomad = fleet.nomad
    assert fleet.servers.desired == 3
    assert fleet.servers.maximum == 3
    assert fleet.clients.desired == 2
    assert fleet.clients.maximum == 2
    assert nomad.eligible() == {host.nomad_name for host in fleet.clients.hosts}
    assert nomad.nodes() == {host.nomad_name: "ready" for host in fleet.clients.hosts}
    assert not any(nomad.node(host)["Drain"] for host in fleet.clients.hosts)
    assert nomad.peers() == {f"{host.nomad_name}.{REGION}" for host in fleet.servers.hosts}
    until(lambda: len(nomad.running("web")) == 2, "the job")


def test_a_roll_that_waits_to_start_is_cancelled(fleet, cli, monkeypatch):
    fleet.clients.new_image()
    monkeypatch.setattr(fleet.clients, "refresh", "InProgress")
    roll = Roll(fleet, fleet.clients, cli)
    roll.reach("starting")

    assert roll.cancel().work["phase"] == "cancelled"
    assert_as_it_began(fleet)


@pytest.mark.parametrize(
    ("group", "phase", "action", "replaced"),
    [
        ("clients", "draining", "drain-node", 0),
        ("servers", "retiring", "retire-server", 1),
        ("clients", "cleaning", "", 1),
    ],
)
def test_a_roll_is_cancelled_in_mid_course_and_sizes_and_eligibility_end_as_they_began(
    fleet, cli, group, phase, action, replaced
):
    """`growing` changes less in Nomad than `draining`, and `shrinking` nothing. Those are cancelled in memory."""
    group = getattr(fleet, group)
    before, busy = group.hosts, {found["NodeName"] for found in fleet.nomad.running("web")}
    group.outdate(max(before, key=lambda host: (host.nomad_name in busy, host is not fleet.nomad.leader())))
    roll = Roll(fleet, group, cli)
    roll.reach(phase, action)
    cli("pause", "freeze")

    result = roll.cancel()

    assert result.work["phase"] == "cancelled"
    assert result.warnings == []
    assert sum(host.terminated for host in before) == replaced
    assert_as_it_began(fleet)


def test_a_roll_that_is_backing_out_is_cancelled(fleet, cli, monkeypatch):
    group, before = fleet.clients, fleet.clients.hosts
    group.new_image()
    monkeypatch.setattr(group, "boot", lambda host: None)
    roll = Roll(fleet, group, cli, join_timeout=1)
    roll.reach("restoring")

    assert roll.cancel().work["phase"] == "cancelled"
    assert group.hosts == before
    assert_as_it_began(fleet)


def test_exemptions_and_a_new_size_stand_when_an_interrupted_roll_is_resumed(fleet, lab, cli):
    group, nomad, old = fleet.clients, fleet.nomad, fleet.clients.hosts
    group.new_image()
    Roll(fleet, group, cli).reach("growing", "make-ineligible")
    lab.cloud.client("autoscaling").update_auto_scaling_group(
        AutoScalingGroupName=group.name, DesiredCapacity=5, MaxSize=6
    )
    exemption = {"Resources": [host.id for host in old], "Tags": [{"Key": "fleetmend", "Value": "ignore"}]}
    lab.cloud.client("ec2").create_tags(**exemption)
    enlarged, options = group.hosts, ("nomad-roll", "--group", group.name)
    nomad.joined(*enlarged)

    planned, ran = cli("plan", *options), cli("apply", *options)

    assert ran.code == 0
    assert [action["action"] for action in planned.actions("planned")] == ["make-eligible"] * 2
    assert [action["action"] for action in ran.actions()] == ["make-eligible"] * 2
    assert group.hosts == enlarged
    assert group.desired == 5
    assert group.maximum == 6
    assert nomad.eligible() == {host.nomad_name for host in enlarged}

    lab.cloud.client("ec2").delete_tags(**exemption)
    take_away(fleet, lab, [host for host in enlarged if host not in old])


def take_away(fleet, lab, hosts):
    """The next test finds the group as this one did."""
    lab.cloud.client("autoscaling").update_auto_scaling_group(
        AutoScalingGroupName=fleet.clients.name, DesiredCapacity=2, MaxSize=2
    )
    for host in hosts:
        fleet.nomad.api("PUT", f"node/{fleet.nomad.node_id(host)}/purge")

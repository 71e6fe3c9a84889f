"""What `status` keeps of sweeps and of refusals that ask for approval, with a clean-up that only has a list."""

import shlex
from types import SimpleNamespace

import pytest

from fleetmend.app.commands import commands_in, with_flags
from fleetmend.app.status import Installation, status
from fleetmend.core.config import Config
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import DONE, Action, Fix, Plan
from fleetmend.core.state import Lease
from fleetmend.fixes.registry import spec_of
from fleetmend.store.sqlite import SqliteStore
from lab.simulation.minions.world import World
from tests import toy

HOST = ("--instance-id", "i-0123456789abcdef0")
RUN = "20260131T120000Z-0a1b2c3d"


class Purge(Fix):
    name = "nomad-clients"

    def __init__(self, world):
        super().__init__("nomad", "prod")
        self.world = world

    def observe(self):
        if self.world.down:
            raise RemoteError("no answer")
        return list(self.world.dead)

    def plan(self, seen):
        return Plan([Action("purge", node, "long down", weak=True) for node in seen])

    def apply(self, actions):
        self.world.dead -= {action.target for action in actions}
        return [DONE] * len(actions)


@pytest.fixture(autouse=True)
def world(cli, monkeypatch):
    made = SimpleNamespace(dead={"a", "b", "c"}, down=False)
    monkeypatch.setattr(spec_of("nomad-clients").load(), "build", lambda context, request: [Purge(made)])
    cli.config = toy.CONFIG | {"limits": {"count": 1, "share": "0%"}}
    return made


def awaiting(cli):
    return [approval["run"] for approval in cli("status").report["approvals"]]


def sweep(cli, *options, command="apply"):
    return cli(command, "nomad-clients", *options).report["run"]


@pytest.mark.parametrize("command", ["plan", "apply"])
def test_a_refusal_awaits_approval(cli, command):
    run = sweep(cli, command=command)
    (approval,) = cli("status").report["approvals"]
    assert approval["command"] == f"fleetmend apply --approve {run}"
    assert approval["targets"] == 3


def test_a_later_sweep_takes_the_place_of_earlier_refusals(cli):
    sweep(cli)
    sweep(cli, *HOST)
    assert len(awaiting(cli)) == 2
    assert [sweep(cli)] == awaiting(cli)


def test_an_entry_goes_when_a_full_pass_has_no_need_of_it(cli, world):
    sweep(cli, *HOST)
    world.dead.clear()
    sweep(cli)
    assert awaiting(cli) == []


def test_a_look_at_one_host_leaves_the_entry_of_a_sweep(cli, world):
    run = sweep(cli)
    world.dead.clear()
    sweep(cli, *HOST)
    assert awaiting(cli) == [run]


def test_a_sweep_that_failed_leaves_the_entry(cli, world):
    run = sweep(cli)
    world.down = True
    sweep(cli)
    assert awaiting(cli) == [run]


def test_a_sweep_that_met_a_lease_leaves_the_entry(cli):
    run = sweep(cli)
    Lease(SqliteStore(cli.state), "nomad/prod", lambda: 0).take(2**33)
    sweep(cli, "--timeout", "0")
    assert awaiting(cli) == [run]


def test_an_approval_that_is_only_planned_or_meets_a_pause_leaves_the_entry(cli):
    run = sweep(cli)
    cli("plan", "--approve", run)
    cli("pause", "freeze")
    cli("apply", "--approve", run)
    assert awaiting(cli) == [run]


@pytest.mark.parametrize("command", [("status",), ("apply", "nomad-clients")])
def test_a_printed_approval_works_as_printed_and_is_on_record(cli, world, command):
    sweep(cli)
    config = (cli.directory / "config.yaml").rename(cli.directory / "our config.yaml")
    cli.config = None
    printed = commands_in(cli.text(*command, "--config", config).out)[-1]
    assert cli(*shlex.split(printed)[1:]).code == 0
    assert world.dead == set()
    assert awaiting(cli) == []
    (row,) = [row for row in cli("history").report["history"] if row["outcome"] == "approved"]
    assert "@" in row["by"]


def test_a_wake_up_awaits_approval_until_it_has_one_and_its_plan_does_not_hide_that():
    fleet = World()
    fleet.add("steady")
    minion = fleet.add("web")
    config = Config(salt=[{"rate": 1e9, "delete_keys": True, "instances": fleet.masters[0].machine.id}])
    for fault in ("", "fails"):  # EC2 cannot place the minion's last answer.
        fleet.ec2.fault = fault
        fleet.wake(config)
    fleet.ec2.fault = ""
    fleet.terminate(minion.machine)
    fleet.wake(config)
    fleet.now += config.grace
    refused = fleet.wake(config)[-1].run

    def pending():
        here = Installation(stack=None, version=None, modes={}, problems=[])
        return [approval["run"] for approval in status(fleet.store, here, "")["approvals"]]

    fleet.wake(config, mode="plan")
    assert pending() == [refused]
    fleet.wake(config, approve=refused)
    assert pending() == []


def test_the_last_sweep_is_that_of_the_whole_cluster(cli, world):
    world.down = True
    run = sweep(cli)
    world.down = False
    sweep(cli, *HOST)
    (last,) = cli("status").report["sweeps"]
    assert last["run"] == run
    assert last["status"] == "failed"
    assert f"nomad-clients   manual   {last['time']} failed (apply) on prod" in cli.text("status").out


@pytest.mark.parametrize(
    ("text", "completed"),
    [
        (f"then: fleetmend apply --approve {RUN} | x", f"then: fleetmend apply --approve {RUN} --stack s | x"),
        (f"Run fleetmend cancel {RUN}.", f"Run fleetmend cancel {RUN} --stack s."),
        ("`fleetmend plan etcd-restart` lists", "`fleetmend plan etcd-restart --stack s` lists"),
        ("fleetmend apply nomad-roll --group 'a b'.", "fleetmend apply nomad-roll --group 'a b' --stack s."),
        ("fleetmend resume --stack other", "fleetmend resume --stack other"),
        ("fleetmend plans ahead", "fleetmend plans ahead"),
    ],
)
def test_a_command_in_a_sentence_is_completed(text, completed):
    assert with_flags(text, "--stack s") == completed


@pytest.mark.parametrize("region", ["", "--region eu-west-1 "])
def test_a_command_of_aws_gets_the_region_once(region):
    completed = with_flags(f"run: aws autoscaling resume-processes {region}--x y", "--stack s --region eu-west-1")
    assert completed == "run: aws autoscaling resume-processes --region eu-west-1 --x y"

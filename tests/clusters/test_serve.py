"""`fleetmend serve` as a real process: against a real Consul with no AWS, and ended by signals."""

import os
import shlex
import time

import psutil
import pytest

from fleetmend.app.commands import commands_in
from fleetmend.core.state import Cell
from fleetmend.store.sqlite import SqliteStore
from lab.aws.webhook import Slack
from lab.clusters.consul import ConsulCluster
from lab.process import until
from tests import toy
from tests.clusters.zombies import superseded
from tests.serving import Serve, ask

APPLYING = ("--mode", "apply", "--every", "200ms")
SWEEPS = int(os.environ.get("FLEETMEND_LAB_SWEEPS", "100"))
"""Enough to show a file, a thread or a record that each sweep leaves behind. A small leak of memory takes more."""


@pytest.fixture(scope="module")
def cluster(lab):
    return ConsulCluster(lab)


@pytest.fixture
def consul(cluster, cli):
    cli.config = {"consul": [cluster.settings(timeout=1)]}
    yield cluster
    for node in cluster.catalog() - cluster.members().keys():
        cluster.api("PUT", "catalog/deregister", {"Node": node})


@pytest.fixture
def slack(cli):
    made = Slack()
    cli.env["SLACK_URL"] = made.url
    yield made
    made.close()


@pytest.mark.quick("consul-zombies")
def test_it_removes_zombies_through_an_outage_and_stops_on_sigterm(consul, cli, slack):
    cli.config["notify"] = {"webhook": "env:SLACK_URL"}
    superseded(consul, "first")
    with Serve(cli, *APPLYING) as serve:
        until(lambda: consul.services() == {"new"}, "the first zombie to go")
        assert cli("status").report["modes"]["consul-zombies"] == "apply"

        consul.servers[0].freeze()
        try:
            serve.passes(2, status="failed")
            assert ask(serve.address, "/healthz").status_code == 200
        finally:
            consul.servers[0].freeze(False)
        consul.settle()
        superseded(consul, "second")
        until(lambda: serve.metric("fleetmend_actions_total", outcome="done") == 2, "the second zombie to go")
        assert serve.terminate() == 0

    assert consul.services() == {"new"}
    assert "consul-hosts is left out: it needs AWS" in serve.log
    assert "consul-zombies on lab: no longer fails" in serve.log
    assert slack.subjects.count("fleetmend consul-zombies: done") == 2
    assert "fleetmend consul-zombies: failed" in slack.subjects
    assert "hunter2" not in serve.log
    assert cli("status").report["serving"] == []


def test_the_approval_that_it_sends_works_as_sent(consul, cli, slack):
    consul.register("dead", "critical", address="10.9.0.2")
    consul.register("alive", "passing", address="10.9.0.1")
    cli.config = {
        "consul": [consul.settings(zombies={"critical_for": 1})],
        "limits": {"count": 0, "share": 0},
        "notify": {"webhook": "env:SLACK_URL"},
    }
    with Serve(cli, *APPLYING) as serve:
        serve.passes(3, status="refused")
        assert until(lambda: slack.subjects, "the notification") == ["fleetmend consul-zombies: refused"]
        assert serve.metric("fleetmend_actions_awaiting_approval") == 1
        approve, history = commands_in(slack.posts[0]["text"])
        cli.state, cli.config = cli.directory / "another.db", None
        assert cli.text(*shlex.split(history)[1:]).code == 0
        assert cli.text(*shlex.split(approve)[1:]).code == 0
        assert consul.services() == {"alive"}


def test_the_process_stays_flat_over_many_sweeps(consul, cli, slack):
    """Over mTLS, with 15 passing entries, and 5 that each sweep refuses to remove."""
    for number in range(20):
        consul.register(f"web-{number}", "passing" if number < 15 else "critical", address=f"10.9.0.{number}")
    cli.config = {
        "consul": [consul.settings(zombies={"critical_for": 1})],
        "limits": {"count": 0, "share": 0},
        "notify": {"webhook": "env:SLACK_URL"},
    }
    cli.env["TMPDIR"] = str(temporary := cli.directory / "temporary")
    temporary.mkdir()
    with Serve(cli, "--mode", "apply", "--every", "20ms") as serve:
        process = psutil.Process(serve.process.pid)

        def after(sweeps):
            serve.passes(sweeps, status="refused")
            sizes = {"memory": process.memory_info().rss, "file": cli.state.stat().st_size}
            return sizes | {"descriptors": process.num_fds(), "threads": process.num_threads()}

        early, late = after(50), after(SWEEPS)
        print(early, late)
        assert serve.terminate() == 0
    # The margins are what one pass has in use while it runs.
    assert late["memory"] - early["memory"] < 6 * 2**20  # The allocator alone moves it by 2 MiB either way.
    assert late["descriptors"] - early["descriptors"] < 20
    assert late["threads"] - early["threads"] < 20
    assert late["file"] - early["file"] <= 16 * 2**10  # Midnight adds a record.
    assert list(temporary.iterdir()) == []
    assert len(slack.posts) == 1
    assert len(serve.log.splitlines()) < 20


def test_with_only_consuls_address_each_command_does_what_needs_no_aws(consul, cli):
    superseded(consul, "old")
    cli.config = None
    cli.env = dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ACCESS_KEY_ID"), "")
    cli.env |= {"CONSUL_HTTP_ADDR": consul.servers[0].address, "CONSUL_HTTP_TOKEN": consul.token}
    doctor = cli("doctor")
    assert doctor.code == 0
    assert [check["subject"] for check in doctor.report["checks"] if check["check"] == "left out"] == [
        "consul-hosts",
        "host-drain",
        "host-roll",
        "host-join",
        "ledger",
    ]
    plan = cli.text("plan")
    assert plan.code == 0
    assert "consul-hosts is left out: it needs AWS" in plan.out
    assert cli("apply").code == 0
    assert consul.services() == {"new"}


@pytest.mark.no_cluster
def test_sigterm_in_a_step_that_hangs_leaves_the_lease_to_expire_and_the_next_serve_goes_on(cli):
    store = SqliteStore(cli.state)
    cli.config = toy.CONFIG
    with pytest.MonkeyPatch.context() as patch:
        toy.install(lambda *arguments: patch.setattr(*arguments, raising=False))
        cli(*toy.APPLY, "--timeout", "1s")
    toy.lamps(store).write([])
    toy.gate(store).write("stuck")
    with Serve(cli, "nomad-roll", *APPLYING, toy=True) as serve:
        until(lambda: "stuck\n" in serve.log, "the step to hang")
        assert [name for name, _ in store.scan("lease")] == ["nomad/prod"]
        assert serve.terminate() == 0
    lease = Cell(store, "lease", "nomad/prod")
    assert time.time() < lease.read()["until"] < time.time() + 180
    lease.change(lambda held: held | {"until": time.time()})

    toy.gate(store).write("open")
    with Serve(cli, "nomad-roll", *APPLYING, toy=True) as serve:
        until(lambda: "the work is done" in serve.log, "the work to end")
    assert toy.lamps(store).read() == list(toy.LAMPS)


def test_it_does_not_start_on_a_table_that_is_missing(consul, cli):
    cli.env["FLEETMEND_TABLE"] = "mistyped"
    ran = cli.text("serve", "--listen", "127.0.0.1:0")
    assert ran.code == 1
    assert "mistyped" in ran.err

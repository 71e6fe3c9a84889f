"""`fleetmend serve` as a real process, with the real workflows on real etcd and Nomad."""

import os

import trustme

from lab.clusters.etcd import FILES, EtcdCluster
from lab.clusters.fleet import Fleet
from lab.process import until
from tests.serving import Serve

APPLYING = ("--mode", "apply", "--every", "1s")
SLOW = {"MaxParallel": 1, "HealthCheck": "task_states", "MinHealthyTime": 3000 * 10**9, "HealthyDeadline": 3600 * 10**9}
"""A migration that moves one allocation and then waits, so that a drain stays under way."""


def emulated_aws():
    return {name: value for name, value in os.environ.items() if name.startswith("AWS_")}


def test_a_new_ca_file_is_loaded_across_a_sigterm_with_no_write_lost(own_lab, cli):
    etcd, new = EtcdCluster(own_lab), trustme.CA()
    restarts = own_lab.ssm.restarts
    cli.config, cli.env = {"etcd": [etcd.settings(puppet=None)]}, emulated_aws()
    for host in etcd.members:
        etcd.write(host, FILES["ca"], etcd.ca.cert_pem.bytes() + new.cert_pem.bytes())
    with etcd.writing() as writes:
        with Serve(cli, "etcd-restart", *APPLYING) as serve:
            until(lambda: restarts, "the first restart")
            assert serve.terminate() == 0
        assert len(cli("status").report["running"]) == 1
        with Serve(cli, "etcd-restart", *APPLYING) as serve:
            until(lambda: "the work is done" in serve.log, "the roll to end", 240)
            serve.passes(2, status="done")
    assert sorted(host.id for host, _ in restarts) == sorted(host.id for host in etcd.members)
    assert etcd.accepts(new) == etcd.members
    assert writes.lost == set()


def test_a_drain_that_a_command_left_keeps_its_deadline_and_its_cancel_is_finished(own_lab, cli):
    fleet = Fleet(own_lab, servers=1, clients=2)
    nomad, (host, other) = fleet.nomad, fleet.clients.hosts
    nomad.set_eligibility(other, "ineligible")
    nomad.run_job("web", 2, Migrate=SLOW)
    nomad.set_eligibility(other, "eligible")
    cli.config, cli.env = {"nomad": [fleet.settings()]}, emulated_aws()
    cli("apply", "nomad-drain", "--instance-id", host.id, "--timeout", "0s")
    (work,) = cli("status").report["running"]
    drain = nomad.node(host)["DrainStrategy"]
    with Serve(cli, *APPLYING) as serve:
        serve.passes(2, fix="nomad-drain", status="waiting")
        assert nomad.node(host)["DrainStrategy"] == drain
        cli("cancel", work["run"], "--timeout", "0s")
        until(lambda: "Cancelled by" in serve.log, "the cancel to end")
        serve.passes(3, fix="nomad-clients", status="done")
    assert host.nomad_name in nomad.eligible()
    assert cli("status").report["running"] == []

    cli.env = dict.fromkeys(emulated_aws().keys() - {"AWS_EC2_METADATA_DISABLED", "AWS_ENDPOINT_URL"}, "")
    assert cli("doctor").code == 0
    assert [one["fix"] for one in cli("plan").report["left_out"]] == ["nomad-servers"]

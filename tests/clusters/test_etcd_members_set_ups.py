"""etcd-members where the gateway is of no use, and over SSH. Each test has a real cluster of its own."""

import pytest

from lab.clusters.etcd_elsewhere import EtcdElsewhere
from lab.clusters.etcd_fleet import EtcdFleet


def check(cli, name):
    (found,) = (row for row in cli("doctor", "etcd-members").report["checks"] if row["check"] == name)
    return found


@pytest.mark.parametrize(("style", "refusal"), [("config file", "HTTP 404"), ("variables", "HTTP 400")])
def test_with_user_auth_or_no_gateway_a_removal_takes_etcdctl(own_lab, cli, style, refusal):
    etcd = EtcdFleet(own_lab, style=style, local_clients=True)
    etcd.turn_on_user_auth()
    cli.config = {"etcd": [etcd.settings()]}
    assert check(cli, "removal")["status"] == "failed"
    cli("apply", "etcd-members")
    dead = etcd.follower()
    dead.terminate()

    failed = cli("apply", "etcd-members")

    assert refusal in failed.out
    assert (
        f"etcdctl is not installed. As etcd's user root, run: etcdctl member remove {etcd.seat_of(dead)}" in failed.out
    )

    for host in etcd.running:
        etcd.give_etcdctl(host)
    assert check(cli, "removal")["status"] == "ok"

    assert cli("apply", "etcd-members").targets() == {etcd.names[dead]}
    assert etcd.seat_of(dead) is None


def test_over_ssh_and_without_tls_a_dead_member_is_reported_and_stays(own_lab, cli):
    etcd = EtcdElsewhere(own_lab, "etcd", style="flags", client="plain", peer="plain")
    cli.config = {"accounts": [], "etcd": [etcd.settings(members="remove")]}
    dead = next(host for host in etcd.members if host is not etcd.leader())
    dead.processes["etcd"].stop()

    ran = cli("apply", "etcd-members")

    assert ran.actions() == []
    assert "etcdctl member remove" in ran.skipped[etcd.names[dead]]

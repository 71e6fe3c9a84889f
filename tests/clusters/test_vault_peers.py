"""vault-peers on real Vault, over mutual TLS and with a token that has only the sample policy.

The tests share five nodes with a Shamir seal, and each leaves five healthy voters.
"""

from functools import partial

import pytest

from lab.aws.events import about, sample
from lab.aws.group import Group
from lab.aws.scaling import Scaling
from lab.aws.stack import Stack
from lab.clusters.vault import NAME, SAMPLE_POLICY, VaultCluster, name_leads_to

CLOSED_PORT = 8209


@pytest.fixture(scope="module")
def vault(lab):
    return VaultCluster(lab, servers=5, tls=True)


@pytest.fixture
def peers(cli, vault):
    """Runs the clean-up from the command line."""
    cli.config = {"vault": [vault.settings()], "grace": 0}
    return partial(cli, "apply", "vault-peers")


def swept_stack(lab, vault):
    stack = Stack(lab, {"vault": [vault.settings()], "grace": 0})
    stack.invoke("vault-peers", sample("schedule"))
    return stack


def ids(hosts):
    return {host.vault_id for host in hosts}


def findings(ran):
    return {one["check"]: one for one in ran.report["checks"] if one["subject"] == "vault lab"}


@pytest.mark.quick("vault-peers")
def test_an_event_frees_a_terminated_hosts_seat_and_a_replacement_then_joins(lab, vault):
    stack = swept_stack(lab, vault)
    dead = vault.standbys()[0]
    dead.terminate()

    stack.emit(about(dead))
    stack.drain("vault-peers")

    assert vault.peers().keys() == ids(vault.live_servers)
    replacement = vault.add(lab.launch(address=dead.address))
    assert replacement.vault_id in vault.healthy_voters()


def test_with_one_node_dead_no_live_one_is_removed_however_the_events_lie(lab, vault):
    """Every host is said to be terminated, and about one live host EC2 itself says so."""
    stack, everyone = swept_stack(lab, vault), vault.live_servers
    stopped, ailing, *_ = vault.standbys()

    def seats_after_the_lies():
        for event in (*map(about, everyone), sample("schedule")):
            stack.emit(event)
        stack.poll("vault-peers")
        stack.invoke("vault-peers", {"mode": "apply", "instance_id": [host.id for host in everyone]})
        return vault.peers().keys()

    def reason_to_keep(host):
        return next(skip["reason"] for skip in stack.logged()[-1]["skipped"] if skip["target"] == host.vault_id)

    stopped.stop()
    vault.seal(ailing)
    vault.noticed(stopped, ailing)
    lab.cloud.terminate(ailing.id)

    assert seats_after_the_lies() == ids(everyone)
    assert reason_to_keep(stopped).endswith("is stopped")

    ailing.freeze()
    assert seats_after_the_lies() == ids(everyone)

    ailing.kill()
    assert seats_after_the_lies() == ids(everyone) - {ailing.vault_id}

    stopped.start()
    replacement = vault.add(wait=False)
    vault.unseal(stopped)
    vault.unseal(replacement)
    vault.settle()


def test_a_node_id_that_a_replacement_has_taken_stays(vault, peers):
    old = vault.standbys()[0]
    peers()
    old.terminate()
    new = vault.add(node_id=old.vault_id)

    ran = peers("--instance-id", old.id)

    assert ran.code == 0
    assert vault.peers()[old.vault_id] == new.address


def test_a_peer_that_goes_by_a_dns_name_is_removed_after_the_name_has_gone(vault, peers):
    """Only the load balancer is open, so the other voters are probed through the leader."""
    named = vault.add(named=True)
    assert vault.peers()[named.vault_id] == NAME
    with name_leads_to(named):
        peers()
    named.terminate()

    with name_leads_to(None):
        ran = peers("--instance-id", named.id, vault=[vault.settings(node_port=CLOSED_PORT)])

    assert ran.targets() == {named.vault_id}
    assert named.vault_id not in vault.peers()


def test_it_logs_in_with_its_aws_identity_once_and_again_when_the_token_is_revoked(vault, peers):
    vault.allow_aws_login("fleetmend", server_id="vault.lab")
    login = [vault.settings(token=None, aws_role="fleetmend", aws_server_id="vault.lab")]

    def tokens():
        return vault.api("LIST", "sys/leases/lookup/auth/aws/login")["data"]["keys"]

    assert [peers(vault=login).code for _ in range(2)] == [0, 0]
    (first,) = tokens()

    vault.api("PUT", "sys/leases/revoke-prefix/auth/aws/login", {"sync": True})
    assert peers(vault=login).code == 0
    assert len(set(tokens()) - {first}) == 1


def test_a_certificate_with_another_name_is_refused(vault, peers):
    ran = peers(vault=[vault.settings(server_name="other.lab")])

    assert ran.code != 0
    assert "certificate" in ran.message


def test_file_storage_is_nothing_to_do(lab, cli):
    on_file = VaultCluster(lab, servers=1, storage="file")

    ran = cli("apply", "vault-peers", vault=[on_file.settings()])
    on_file.servers[0].terminate()

    assert ran.code == 0
    assert ran.message == "nothing to do: its storage is file, which has no raft seats"


def test_vault_addr_arms_only_a_named_fix(vault, cli):
    settings = vault.settings()
    cli.env = {
        "VAULT_ADDR": settings["address"],
        "VAULT_TOKEN": settings["token"],
        "VAULT_CACERT": settings["ca_cert"],
        "VAULT_CLIENT_CERT": settings["client_cert"],
        "VAULT_CLIENT_KEY": settings["client_key"],
        "VAULT_TLS_SERVER_NAME": settings["server_name"],
    }

    assert "there is nothing to run" in cli.text("apply").err
    assert [result["status"] for result in cli("apply", "vault-peers").report["results"]] == ["done"]


def test_a_roll_refuses_a_group_with_a_shamir_seal(lab, vault, cli):
    hosts = vault.live_servers
    group = Group(Scaling(lab), "vault", hosts, boot=vault.add)
    group.new_image()

    ran = cli("apply", "host-roll", "--group", "vault", vault=[vault.settings()])

    assert "it has a Shamir seal" in ran.message
    assert group.hosts == hosts


def test_the_doctor_finds_the_sample_policy_enough(vault, cli):
    found = findings(cli("doctor", vault=[vault.settings()]))

    assert {one["status"] for one in found.values()} == {"ok"}
    assert found.keys() >= {"sys/storage/raft/remove-peer", "sys/step-down", "each voter's own address"}


def test_the_doctor_names_a_missing_right_and_a_token_that_is_about_to_expire(vault, cli):
    token = vault.token_for(SAMPLE_POLICY.read_text().replace(', "sudo"', ""), name="no-sudo", ttl="1h")

    found = findings(cli("doctor", vault=[vault.settings(token=token)]))

    troubles = {name: one["status"] for name, one in found.items() if one["status"] != "ok"}
    assert troubles == {"login": "warning", "sys/step-down": "failed"}


def test_the_doctor_tells_a_wrong_token_from_a_missing_right(vault, cli):
    found = findings(cli("doctor", vault=[vault.settings(token="hvs.wrong")]))

    assert found["login"]["detail"] == "the token is missing, wrong or expired"

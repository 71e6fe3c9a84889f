"""consul-hosts on a real three-server cluster, over mTLS and with the sample ACL policy."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleetmend.aws.runtime import EventFailed
from fleetmend.core.journal import Journal
from fleetmend.fixes.consul.hosts.fix import ConsulHosts
from fleetmend.store.sqlite import SqliteStore
from lab.aws.events import about, sample
from lab.aws.stack import Stack
from lab.clusters.consul import ConsulCluster
from lab.clusters.relay import Answer, Relay
from lab.process import until

OTHER = "111122223333"


@pytest.fixture(scope="module")
def cluster(lab):
    return ConsulCluster(lab, servers=3)


@pytest.fixture
def consul(cluster, lab, cli):
    cli.config = {"consul": [cluster.settings()]}
    first = len(lab.hosts)
    yield cluster
    cluster.reset(lab.hosts[first:])
    cluster.autopilot(True)


def alive(consul, count):
    hosts = [consul.add(wait=False) for _ in range(count)]
    consul.joined(*hosts)
    return hosts


def dead(consul, count=1, cli=None, forget=False):
    """Terminated clients. With `cli`, a sweep has seen them alive."""
    hosts = alive(consul, count)
    if cli:
        assert cli("plan", "consul-hosts").code == 0
    for host in hosts:
        host.terminate(forget=forget)
    consul.noticed(*hosts)
    return hosts


def names(hosts):
    return {host.consul_name for host in hosts}


def present(consul, host):
    return host.consul_name in consul.members() and host.consul_name in consul.catalog()


def gone(consul, *hosts):
    return not names(hosts) & (consul.members().keys() | consul.catalog())


@pytest.mark.parametrize(("autopilot", "day_one"), [(True, False), (False, True)])
def test_a_sweep_after_a_rolling_rebuild_leaves_exactly_the_live(consul, cli, autopilot, day_one):
    consul.autopilot(autopilot)
    servers = [consul.add(server=True, wait=False) for _ in range(4)]
    clients = alive(consul, 6)
    consul.settle()
    consul.api("PUT", "agent/service/register", {"Name": "web"}, on=clients[0])
    until(lambda: consul.api("GET", "catalog/service/web"), "the service")
    if not day_one:
        assert cli("plan").code == 0
    departed = servers[:2] + clients[:3]
    clients[1].kill(signal.SIGINT)
    for host in departed:
        host.terminate(forget=day_one)
    consul.noticed(*departed)
    if autopilot:
        until(lambda: len(consul.peers()) == 5, "autopilot")
    else:
        assert len(consul.peers()) == 7
    consul.settle()

    assert cli("plan", grace=0).targets("planned") == names(departed)
    assert names(departed) <= consul.members().keys()
    ran = cli("apply", grace=0)

    assert ran.code == 0
    assert ran.targets() == names(departed)
    assert {action["weak"] for action in ran.actions()} == {day_one}
    live = consul.servers[:3] + servers[2:]
    assert consul.members() == dict.fromkeys(names(live + clients[3:]), "alive")
    assert consul.catalog() == names(live + clients[3:])
    assert consul.peers() == {host.consul_id for host in live}
    assert consul.api("GET", "catalog/service/web") == []
    assert cli("apply", grace=0).targets() == set()
    journal = Journal(SqliteStore(cli.state))
    copies = {row["target"]: row["data"] for head in journal.passes(ran.report["run"]) for row in journal.copies(head)}
    assert [service["Service"] for service in copies[clients[0].consul_name]["catalog"]["services"]] == ["web"]


def test_past_the_cap_it_refuses_and_an_approval_removes_exactly_what_was_reviewed(consul, cli, lab):
    old = dead(consul, 6, forget=True)
    assert all("it stays for `grace`" in reason for reason in cli("apply").skipped.values())

    assert Stack(lab, {"consul": [consul.settings()], "grace": 0}).invoke("consul-hosts", {})["status"] == "refused"
    refused = cli("apply", grace=0)
    assert refused.code == 3
    assert refused.targets("refused") == names(old)
    assert all(present(consul, host) for host in old)
    assert f"--approve {refused.report['run']}" in refused.message

    (later,) = dead(consul, forget=True)
    ran = cli("apply", "--approve", refused.report["run"], grace=0)
    assert ran.code == 0
    assert ran.targets() == names(old)
    assert gone(consul, *old)
    assert present(consul, later)


def test_a_node_that_carries_its_instance_id_needs_no_ledger(consul, cli, lab):
    by_meta, by_name = lab.launch(), lab.launch()
    consul.add(by_meta, meta={"instance-id": by_meta.id})
    consul.add(by_name, name=f"web-{by_name.id}")
    by_meta.terminate()
    by_name.terminate()
    consul.noticed(by_meta, by_name)
    assert cli("apply", "--instance-id", by_meta.id).targets() == {by_meta.consul_name}
    assert present(consul, by_name)
    assert cli("apply").targets() == {by_name.consul_name}


@pytest.mark.quick("consul-hosts", "ledger")
def test_an_early_event_waits_and_then_finishes(consul, lab):
    stack, host = Stack(lab, {"consul": [consul.settings()]}), consul.add()
    stack.emit(about(host, "ec2-running"))
    stack.drain("ledger")
    lab.cloud.terminate(host.id)
    stack.emit(about(host))
    assert stack.poll("consul-hosts") == (1, 1)
    assert stack.logged()[-1]["status"] == "waiting"
    assert consul.members()[host.consul_name] == "alive"

    host.kill()
    stack.drain("consul-hosts", seconds=30)
    assert gone(consul, host)
    assert consul.token not in stack.log.getvalue()


def test_duplicate_late_reordered_and_concurrent_events_end_the_same(consul, lab):
    stack = Stack(lab, {"consul": [consul.settings()]})
    *hosts, survivor = alive(consul, 3)
    stack.invoke("consul-hosts", sample("schedule"))
    for host in hosts:
        host.terminate()
    consul.noticed(*hosts)
    events = [about(host, name) for host in hosts for name in ("ec2-terminated", "autoscaling-terminated")]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda event: stack.invoke("consul-hosts", event), events))
    assert {reply["status"] for reply in replies} <= {"done", "waiting"}
    for event in [*events, *events, *(about(host, "ec2-running") for host in hosts)]:
        stack.emit(event)
    stack.drain()
    lab.cloud.forget(hosts[0].id)
    assert stack.invoke("consul-hosts", events[0])["status"] == "done"

    removed = [a["target"] for r in stack.logged() for a in r["actions"] if a["outcome"] == "done"]
    assert sorted(removed) == sorted(names(hosts))
    assert gone(consul, *hosts)
    assert present(consul, survivor)


def test_a_stack_in_plan_mode_only_reports_until_a_person_asks(consul, lab):
    stack, host = Stack(lab, {"consul": [consul.settings()]}, Mode="plan"), consul.add()
    stack.invoke("consul-hosts", {})
    host.terminate()
    consul.noticed(host)
    reply = stack.invoke("consul-hosts", about(host))
    assert [(a["target"], a["outcome"]) for a in reply["results"][0]["actions"]] == [(host.consul_name, "planned")]
    assert present(consul, host)
    assert stack.invoke("consul-hosts", {"instance_id": host.id, "mode": "apply"})["status"] == "done"
    assert gone(consul, host)


@pytest.mark.quick("consul-hosts")
@pytest.mark.parametrize("ledger", [True, False])
def test_what_may_come_back_is_kept(consul, cli, lab, ledger):
    stopped, frozen, running, outside = hosts = [*alive(consul, 3), consul.add(lab.on_premises())]
    if ledger:
        cli("plan")
    stopped.stop()
    frozen.freeze()
    outside.freeze()
    consul.noticed(stopped, frozen, outside)

    ran = cli("apply", grace=0)
    assert ran.code == 0
    assert ran.targets() == set()
    assert "stopped" in ran.skipped[stopped.consul_name]
    assert "running" in ran.skipped[frozen.consul_name]
    assert "no subnet" in ran.skipped[outside.consul_name]
    for host in (stopped, frozen, running):
        assert cli("apply", "--instance-id", host.id, grace=0).targets() == set()
    assert all(present(consul, host) for host in hosts)
    frozen.freeze(False)
    outside.freeze(False)
    consul.joined(frozen, outside)


def test_a_replacement_on_the_same_address_survives_a_late_event(consul, cli, lab):
    (old,) = dead(consul, cli=cli)
    new = consul.add(lab.launch(old.address), name="replacement")
    assert cli("apply", "--instance-id", old.id).targets() == {old.consul_name}
    assert consul.members()["replacement"] == "alive"
    assert present(consul, new)


def test_a_replacement_with_the_same_name_and_address_survives_a_late_event(consul, cli, lab):
    (old,) = dead(consul, cli=cli)
    new = consul.add(lab.launch(old.address))
    assert new.consul_name == old.consul_name
    new.freeze()
    consul.noticed(new)
    assert cli("apply", "--instance-id", old.id, grace=0).targets() == set()
    assert cli("apply", grace=0).targets() == set()
    assert present(consul, new)


def test_a_replacement_with_the_same_name_on_another_address_keeps_its_catalog_entry(consul, cli):
    (old,) = dead(consul, cli=cli)
    new = consul.add(name=old.consul_name, wait=False)

    def entry():
        return (consul.api("GET", f"catalog/node/{old.consul_name}") or {}).get("Node", {})

    until(lambda: entry().get("ID") == new.consul_id, "the replacement's entry")
    assert cli("apply", "--instance-id", old.id).targets() == set()
    assert entry()["ID"] == new.consul_id


def test_a_node_that_moved_to_a_new_instance_with_its_disk_is_kept(consul, cli, lab):
    (old,) = dead(consul, cli=cli)
    new = consul.add(lab.launch(old.address), node_id=old.consul_id)
    new.freeze()
    consul.noticed(new)
    ran = cli("apply", grace=0)
    assert new.id in ran.skipped[new.consul_name]
    assert present(consul, new)


def test_a_node_that_returns_between_plan_and_action_is_kept(consul, cli, lab, monkeypatch):
    host = consul.add()
    cli("plan")
    lab.cloud.terminate(host.id)
    host.freeze()
    consul.noticed(host)
    apply = ConsulHosts.apply

    def late(fix, actions):
        host.freeze(False)
        consul.joined(host)
        return apply(fix, actions)

    monkeypatch.setattr(ConsulHosts, "apply", late)
    assert cli("apply").targets("kept") == {host.consul_name}
    assert consul.members()[host.consul_name] == "alive"


def test_the_ignore_tag_and_meta_exempt_a_host(consul, cli, lab):
    hosts = [
        consul.add(lab.launch(tags={"fleetmend": "ignore"}), wait=False),
        consul.add(meta={"fleetmend": "ignore"}, wait=False),
        consul.add(wait=False),
    ]
    consul.joined(*hosts)
    consul.api("PUT", "agent/service/register", {"Name": "db", "Tags": ["fleetmend=ignore"]}, on=hosts[2])
    until(lambda: consul.api("GET", "catalog/service/db"), "the service")
    cli("plan")
    for host in hosts:
        host.terminate(forget=True)
    consul.noticed(*hosts)
    ran = cli("apply", grace=0)
    assert all("fleetmend=ignore" in ran.skipped[name] for name in names(hosts))
    assert all(present(consul, host) for host in hosts)


def test_an_entry_that_never_had_an_agent_is_no_dead_host(consul, cli, lab):
    consul.api("PUT", "catalog/register", {"Node": "rds", "Address": lab.address()})
    assert cli("apply", grace=0).targets() == set()
    assert "rds" in consul.catalog()


def test_an_agentless_node_goes_only_with_the_termination_of_the_instance_that_it_names(consul, cli, lab):
    hosts = {part: lab.launch() for part in ("terminated", "running", "forgotten", "esm")}
    nodes = {part: f"web-{host.id}" for part, host in hosts.items()}
    for part, host in hosts.items():
        check = {"CheckID": "up", "Name": "up", "Status": "passing"}
        meta = {"external-node": "true"} if part == "esm" else {}
        consul.api(
            "PUT", "catalog/register", {"Node": nodes[part], "Address": host.address, "NodeMeta": meta, "Check": check}
        )
        if part != "running":
            host.terminate(forget=part == "forgotten")

    ran = cli("apply", grace=0)

    assert ran.targets() == {nodes["terminated"]}
    assert ran.skipped.keys() == {nodes["esm"]}
    assert cli("apply", "consul-hosts", "--instance-id", hosts["esm"].id).targets() == {nodes["esm"]}
    assert consul.catalog() & set(nodes.values()) == {nodes["running"], nodes["forgotten"]}


def test_an_agentless_node_that_points_at_a_running_instance_stays(consul, cli, lab):
    old, new = lab.launch(), lab.launch()
    consul.api("PUT", "catalog/register", {"Node": f"db-{old.id}", "Address": new.address})
    cli("plan")
    old.terminate()
    assert new.id in cli("apply").skipped[f"db-{old.id}"]
    consul.api("PUT", "catalog/deregister", {"Node": f"db-{old.id}"})


@pytest.mark.parametrize("meta", [{"instance-id": "i-0123456789abcdef0"}, {"fleetmend": "ignore"}], ids=str)
def test_an_agentless_node_that_is_registered_anew_after_the_plan_stays(consul, cli, lab, monkeypatch, meta):
    host = lab.launch()
    node = {"Node": "db", "Address": host.address, "NodeMeta": {"instance-id": host.id}}
    consul.api("PUT", "catalog/register", node)
    host.terminate()
    apply = ConsulHosts.apply

    def late(fix, actions):
        consul.api("PUT", "catalog/register", node | {"NodeMeta": node["NodeMeta"] | meta})
        return apply(fix, actions)

    monkeypatch.setattr(ConsulHosts, "apply", late)
    assert cli("apply", "consul-hosts").targets("kept") == {"db"}
    consul.api("PUT", "catalog/deregister", {"Node": "db"})


def test_a_member_that_has_left_is_not_alive_for_an_entry_with_no_serf_health(consul, cli):
    (host,) = alive(consul, 1)
    assert cli("plan", "consul-hosts").code == 0
    host.terminate(signal.SIGINT)
    consul.noticed(host)
    consul.api("PUT", "catalog/register", {"Node": host.consul_name, "ID": host.consul_id, "Address": host.address})
    assert cli("apply").targets() == {host.consul_name}
    assert gone(consul, host)


def test_a_write_that_only_a_gateway_has_answered_fails(consul, cli, lab):
    (host,) = dead(consul, cli=cli)

    def swallowing(call):
        return Answer(200, {"message": "ok"}) if call.method == "PUT" else call.send_to(consul.servers[0])

    with Relay(lab, swallowing) as gateway:
        ran = cli("apply", consul=[{"name": "lab", "address": gateway.address, "token": consul.token}])
    assert ran.targets("failed") == {host.consul_name}
    assert present(consul, host)


@pytest.mark.parametrize("code", ["RequestLimitExceeded", "UnauthorizedOperation"])
def test_a_failing_ec2_removes_nothing_and_the_event_is_not_lost(consul, cli, lab, code):
    stack = Stack(lab, {"consul": [consul.settings()]})
    (host,) = dead(consul, cli=cli)
    lab.cloud.faults["ec2"] = code
    before = lab.cloud.calls["ec2:DescribeInstances"]
    ran = cli("apply", grace=0)
    assert ran.code == 1
    assert code in ran.message
    assert lab.cloud.calls["ec2:DescribeInstances"] - before == (3 if code == "RequestLimitExceeded" else 1)
    with pytest.raises(EventFailed, match=code):
        stack.invoke("consul-hosts", about(host))
    stack.emit(about(host))
    assert stack.poll("consul-hosts") == (1, 1)
    assert present(consul, host)


def test_the_wrong_account_or_region_removes_nothing(consul, cli, lab):
    frozen = consul.add()
    cli("plan")
    frozen.freeze()
    consul.noticed(frozen)
    # The worst case: its network has the same addresses, and one of them is in use.
    twin = lab.cloud.subnet(f"{lab.net}.0.0/18", "999999999999")
    lab.cloud.launch(twin, consul.servers[0].address, account="999999999999")

    ran = cli("apply", grace=0, accounts=[{"role": "arn:aws:iam::999999999999:role/fleetmend-read"}])
    assert "right account" in ran.skipped[frozen.consul_name]
    ran = cli("apply", grace=0, accounts=[{"regions": ["eu-west-1"]}])
    assert "no subnet" in ran.skipped[frozen.consul_name]
    assert present(consul, frozen)


def test_hosts_in_a_second_account_go_once_it_is_configured(consul, cli, lab):
    both = [{}, {"role": f"arn:aws:iam::{OTHER}:role/fleetmend-read", "regions": ["us-east-1", "eu-west-1"]}]
    host = consul.add(lab.launch(account=OTHER))
    cli("plan", accounts=both)
    host.terminate()
    consul.noticed(host)
    assert cli("apply", grace=0).targets() == set()
    assert cli("apply", accounts=both).targets() == {host.consul_name}


def test_an_interface_that_is_not_an_instances_holds_an_address(consul, cli, lab):
    task = lab.on_premises()
    task.address = lab.address()
    subnet = next(iter(lab.subnets.values()))
    lab.cloud.client("ec2").create_network_interface(SubnetId=subnet, PrivateIpAddress=task.address)
    consul.add(task).freeze()
    consul.noticed(task)
    assert "eni-" in cli("apply", grace=0).skipped[task.consul_name]


def test_a_pause_stops_manual_runs_too(consul, cli):
    (host,) = dead(consul, cli=cli)
    assert cli("pause", "network", "work").report["paused"]
    ran = cli("apply")
    assert ran.code == 3
    assert present(consul, host)
    assert "network work" in ran.message
    assert not cli("resume").report["paused"]
    assert cli("apply").targets() == {host.consul_name}


def test_a_broken_cluster_does_not_stop_the_others(consul, cli, lab):
    (host,) = dead(consul, cli=cli)
    ran = cli("apply", "consul-hosts", consul=[{"name": "down", "address": lab.address()}, consul.settings()])
    assert [(r["cluster"], r["status"]) for r in ran.report["results"]] == [("down", "failed"), ("lab", "done")]
    assert ran.code == 1
    assert gone(consul, host)


def test_a_token_that_hides_results_is_reported(consul, cli):
    (host,) = dead(consul, cli=cli)
    weak = consul.token_for('operator = "write"\nnode_prefix "consul-client" { policy = "write" }')
    ran = cli("apply", consul=[consul.settings(token=weak)])
    assert ran.code == 3
    assert present(consul, host)
    assert "token hides" in ran.message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ca_cert": None}, "certificate verify failed"),
        ({"server_name": None}, "mismatch"),
        ({"server_name": "other.dc1.consul"}, "mismatch"),
        ({"client_cert": None, "client_key": None}, "consul lab: GET"),
        ({"token": "11111111-2222-3333-4444-555555555555"}, "403"),
    ],
)
def test_tls_and_the_token_are_checked(consul, cli, change, cause):
    cli.env = {"CONSUL_HTTP_SSL_VERIFY": "1", "CONSUL_HTTP_ADDR": f"{consul.servers[0].address}:8500"}
    ran = cli("plan", "consul-hosts", consul=[consul.settings(**change)])
    assert ran.code == 1
    assert cause in ran.message
    assert "11111111" not in ran.out + ran.err


def test_verification_can_be_turned_off(consul, cli):
    assert cli("plan", consul=[consul.settings(ca_cert=None, server_name=None, verify=False)]).code == 0


def test_the_tools_own_variables_are_enough_and_invoke_runs_the_real_handler(consul, cli, tmp_path):
    cli.config = None
    host = consul.add()
    cli.env = {"CONSUL_HTTP_ADDR": consul.servers[0].address, "CONSUL_HTTP_TOKEN": consul.token + "\n"}
    assert "nothing was changed" in cli.text("plan").out
    host.terminate()
    consul.noticed(host)
    (tmp_path / "event.json").write_text(json.dumps(about(host)))
    assert cli("invoke", "consul-hosts", tmp_path / "event.json").targets("planned") == {host.consul_name}
    cli.env["FLEETMEND_MODE"] = "apply"
    assert cli("invoke", "consul-hosts", tmp_path / "event.json").targets() == {host.consul_name}


def test_without_a_leader_nothing_is_removed(consul, cli):
    (host,) = dead(consul, cli=cli)
    for server in consul.servers[1:3]:
        server.freeze()
    try:
        until(lambda: consul.api("GET", "status/leader") == "", "the leader to be lost")
        ran = cli("apply")
        assert ran.code == 3
        assert ran.targets() == set()
        assert "no leader" in ran.message
        assert consul.members()[host.consul_name] == "failed"
    finally:
        for server in consul.servers[1:3]:
            server.freeze(False)

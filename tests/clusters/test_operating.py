"""doctor, history, --stack and the notifications, with real Consul and Nomad."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fleetmend.core.errors import UsageError
from fleetmend.core.state import Lease
from fleetmend.store.dynamodb import DynamoStore
from lab import ROOT
from lab.aws.events import about, sample
from lab.aws.stack import Stack
from lab.aws.webhook import webhook
from lab.clusters import crowd
from lab.clusters.consul import ConsulCluster
from lab.clusters.nomad import NomadCluster
from lab.process import until
from tests.command import Ran

POD = {"pod-name": "web-0", "k8s-namespace": "default"}
SECOND = [{}, {"role": "arn:aws:iam::111122223333:role/fleetmend-read"}]


@pytest.fixture(scope="module")
def shared_consul(lab):
    return ConsulCluster(lab)


@pytest.fixture
def consul(shared_consul, lab):
    first = len(lab.hosts)
    yield shared_consul
    shared_consul.reset([host for host in lab.hosts[first:] if hasattr(host, "consul_name")])


@pytest.fixture
def nomad(lab):
    """One server starts in less time than it takes to clear a storm's leftovers."""
    made = NomadCluster(lab, max_heartbeats_per_second=500)
    yield made
    made.servers[0].terminate()


@pytest.fixture
def remote(lab):
    """The installed command in a process of its own, which knows only the stack's name."""

    def run(stack, *arguments):
        command = [Path(sys.executable).with_name("fleetmend"), *arguments, "--stack", stack.name, "--json"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        print(arguments, done.returncode, done.stdout[:4000], done.stderr)
        return Ran(done.returncode, done.stdout, done.stderr)

    environment = dict(os.environ)
    return run


def troubles(answer):
    return {(c["subject"], c["check"]): c["remedy"] for c in answer["checks"] if c["status"] != "ok"}


def test_the_doctor_passes_a_sound_set_up_and_gives_each_failure_its_remedy(consul, nomad, cli, lab):
    sound = cli("doctor", consul=[consul.settings()], nomad=[nomad.settings()])
    assert (sound.code, troubles(sound.report)) == (0, {})
    assert [check["detail"].count(".") for check in sound.report["checks"] if check["check"] == "version"] == [2, 2]

    reader = consul.token_for('node_prefix "" { policy = "read" }\nservice_prefix "" { policy = "write" }')
    clusters = [
        consul.settings(name="tls", server_name="wrong"),
        {"name": "down", "address": "127.0.0.1:1"},
        {"name": "weak", "address": consul.servers[0].address, "token": reader},
    ]
    weak = nomad.settings(token=nomad.token_for('node { policy = "read" }', "reader"), management_token=None)
    lab.cloud.faults["ec2:DescribeSubnets"] = "UnauthorizedOperation"
    ran = cli("doctor", consul=clusters, nomad=[weak])
    expected = {
        ("consul tls", "reachable"): "server_name",
        ("consul down", "reachable"): "security groups",
        ("consul weak", "TLS"): "https",
        **{("consul weak", right): "consul-policy.hcl" for right in ("node:write", "operator:write", "agent:write")},
        **{
            ("nomad lab", right): "policy"
            for right in ("node:write", "agent:write", "operator:read", "namespace:read-job")
        },
        ("nomad lab", "management"): "management_token",
        ("aws us-east-1", "describe_subnets"): "IAM role",
    }
    assert (ran.code, troubles(ran.report).keys()) == (1, expected.keys())
    assert all(expected[key] in remedy for key, remedy in troubles(ran.report).items())
    assert reader not in ran.out


def test_every_command_works_through_a_stack(consul, nomad, lab, remote, cli):
    config = {"accounts": SECOND, "consul": [consul.settings()], "nomad": [nomad.settings()]}
    stack, host = Stack(lab, config, swapped=True, Mode="plan"), lab.launch()
    nomad.add(consul.add(host))
    doctor = remote(stack, "doctor")
    assert [check for check in doctor.report["checks"] if check["status"] != "ok"] == []
    assert (doctor.code, set(stack.finished())) == (0, {"SUCCEEDED"})

    drained = remote(stack, "apply", "nomad-drain", "--instance-id", host.id)
    assert (drained.code, drained.targets(), set(stack.finished())) == (0, {host.nomad_name}, {"SUCCEEDED"})
    started, ended = stack.notifications()
    assert f"fleetmend cancel {drained.report['run']} --stack {stack.name}" in started
    assert "cancel" not in ended

    stack.emit(about(host, "ec2-running"))
    assert stack.poll("ledger")[0] == 1
    consul.register("old", "critical", address="10.9.0.2", meta=POD)
    consul.register("new", "passing", address="10.9.0.1", meta=POD)
    consul.register("_nomad-task-00000000-0000-0000-0000-000000000000-a", "passing", "far")
    host.terminate()
    consul.noticed(host)
    nomad.noticed(host)
    leftovers = {host.consul_name, host.nomad_name, "old on k8s-1-virtual"}
    assert remote(stack, "plan").targets("planned") == leftovers
    remote(stack, "pause", "freeze")
    assert remote(stack, "apply").code == 3
    remote(stack, "resume")
    applied = remote(stack, "apply")
    assert (applied.code, sorted(a["target"] for a in applied.actions())) == (0, sorted(leftovers))
    assert remote(stack, "undo", applied.report["run"]).targets() == {"old on k8s-1-virtual"}
    consul.register("newer than the restored one", "passing", address="10.9.0.3", meta=POD)
    assert remote(stack, "invoke", "consul-zombies", ROOT / "events/console-sweep.json").targets("planned") == {
        "old on k8s-1-virtual"
    }

    def history(*options):
        return [
            (row["fix"], row["outcome"]) for row in cli("history", "--stack", stack.name, *options).report["history"]
        ]

    assert sorted(history("--host", host.id, "--fix", "consul-hosts")) == [
        ("consul-hosts", o) for o in ("done", "planned", "refused")
    ]
    assert len(history(applied.report["run"], "--host", "CLIENT")) == 2
    assert history("--until", "2020-01-01") == history("--cluster", "other") == []
    assert "terminated" in cli.text("history", "--stack", stack.name, "--since", "1h", "--host", host.id).out
    for wrong in (
        ["--stack", "nowhere"],
        ["salt-wake", "--stack", stack.name],
        ["--cluster", "x", "--stack", stack.name],
    ):
        assert cli("plan", *wrong).code == 2


def test_one_notification_for_each_run_with_news(consul, lab):
    posts = webhook(lab)
    settings = consul.settings(zombies={"critical_for": 0})
    stack = Stack(lab, {"consul": [settings], "limits": {"count": 0, "share": 0}}, Webhook="secret:fleetmend/webhook")
    events = lab.cloud.calls["events:PutEvents"]

    def sweep():
        before = len(stack.notifications())
        stack.emit(sample("schedule"))
        stack.drain("consul-zombies")
        assert len(stack.notifications()) == len(posts) == lab.cloud.calls["events:PutEvents"] - events
        return len(stack.notifications()) - before

    consul.register("new", "passing", address="10.9.0.1", meta=POD)
    assert sweep() == 0
    for name in ("<!channel>", "fail the webhook"):
        consul.register(name, "critical", address="10.9.0.2", meta=POD)
    consul.register("successor", "passing", address="10.9.0.3", meta=POD)
    assert (sweep(), sweep()) == (1, 0)
    assert "done: remove-service &lt;!channel&gt;" in posts[0]["text"]
    assert ("HTTP 500" in stack.log.getvalue(), "hunter2" in stack.log.getvalue()) == (True, False)
    consul.register("sick", "critical")
    assert (sweep(), sweep()) == (1, 0)
    assert "--approve" in stack.notifications()[-1]
    consul.register("sicker", "critical")
    assert sweep() == 1
    for status, told in (("passing", 0), ("critical", 1)):
        consul.register("sick", status)
        consul.register("sicker", status)
        assert sweep() == told

    for alarm in stack.template.of_type("AWS::CloudWatch::Alarm").values():
        if alarm["MetricName"] in ("Failures", "Refusals") or "consul-zombies" in alarm["AlarmDescription"]:
            line, dimensions = (
                stack.metrics(alarm["MetricName"])[0],
                {d["Name"]: d["Value"] for d in alarm["Dimensions"]},
            )
            (metrics,) = line["_aws"]["CloudWatchMetrics"]
            assert (metrics["Namespace"], {key: line[key] for key in metrics["Dimensions"][0]}) == (
                "fleetmend",
                dimensions,
            )


def test_a_function_that_cannot_even_start_says_so_once(lab):
    stack = Stack(lab, {"consul": [{"adress": "x"}]})
    for _ in range(2):
        with pytest.raises(UsageError):
            stack.invoke("consul-hosts", sample("schedule"))
    (told,) = stack.notifications()
    assert "did you mean 'address'" in told
    assert "did you mean 'address'" in stack.invoke("consul-hosts", sample("console-doctor"))["checks"][0]["detail"]


def test_a_storm_of_500_is_cleaned_through_throttling_and_a_held_lease_with_few_listings(nomad, lab, monkeypatch):
    monkeypatch.setattr("fleetmend.aws.queue.FETCH_SECONDS", 60)  # The emulator is far slower than SQS.
    stack, instances = Stack(lab, {"nomad": [nomad.settings()]}), crowd.launch(lab, 500)
    crowd.register(nomad, instances)
    for instance, _ in instances:
        lab.cloud.terminate(instance)
    bodies = [json.dumps(sample("ec2-terminated", {"i-0123456789abcdef0": instance})) for instance, _ in instances]
    for start in range(0, 500, 10):
        entries = [{"Id": str(number), "MessageBody": body} for number, body in enumerate(bodies[start : start + 10])]
        lab.cloud.client("sqs").send_message_batch(QueueUrl=stack.queue("nomad-clients"), Entries=entries)
    until(lambda: list(nomad.nodes().values()) == ["down"] * 500, "Nomad to notice")
    listings = lab.cloud.calls["ec2:DescribeInstances"]

    lab.cloud.faults["ec2"] = "RequestLimitExceeded"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fleetmend.aws.queue.FAILURE_DELAY", 2)
        assert stack.poll("nomad-clients") == (10, 10)
    lab.cloud.faults.clear()
    with Lease(DynamoStore(lab.cloud.client("dynamodb"), stack.table), "nomad/lab", lambda: 0).held(2**33):
        assert until(lambda: stack.poll("nomad-clients")[1], "the events to come back")
    stack.drain("nomad-clients")

    assert (nomad.nodes(), stack.depth(stack.template.ref("DeadLetters"))) == ({}, 0)
    assert len(stack.logged()) <= 8
    assert lab.cloud.calls["ec2:DescribeInstances"] - listings <= 25
    assert stack.metrics("WaitSeconds")

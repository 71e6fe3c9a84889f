"""salt-wake on a real master and real minions, with the sample engine as the source of events."""

import os
import signal
import subprocess
import uuid
from functools import partial
from unittest.mock import Mock

import pytest

from fleetmend.fixes.salt.fix import SaltWake
from fleetmend.systems.aws import Aws
from fleetmend.systems.remote.ssm import Ssm
from fleetmend.systems.salt import Master
from lab.aws.events import sample
from lab.aws.stack import Stack
from lab.clusters.salt import Salt
from lab.process import UNPRIVILEGED, hand_over

LIVE = {"web", "a,b *[x] $(touch pwned);'\""}
DOOMED = ("w*", "web,db")


@pytest.fixture(scope="module")
def shared_salt(lab):
    made = Salt(lab)
    made.minions = {host.minion: host for host in made.add(*LIVE, random_reauth_delay=1)}
    return made


@pytest.fixture
def salt(shared_salt, lab):
    first = len(lab.hosts)
    yield shared_salt
    for host in lab.hosts[first:]:
        host.terminate()
    shared_salt.reset(shared_salt.minions.values())
    lab.ssm.reset()


@pytest.fixture
def stack(lab, salt):
    """After a master's restart, a minion reconnects on its own timers, of which the longest is 60 s."""
    settings = salt.settings(instances=[], settle=1, deadline=150, delete_keys=True, restart_minions=True)
    return Stack(lab, {"salt": [settings]})


@pytest.fixture
def after_losses(salt, stack, lab):
    """The stack has seen every minion answer. Since then, the DOOMED hosts were terminated and `web` has crashed."""
    doomed = salt.add(*DOOMED)
    stack.emit(sample("schedule-salt"))
    assert stack.finished() == ["SUCCEEDED"]
    assert woken(last(stack)["groups"]) == {*LIVE, *DOOMED}
    for host in doomed:
        host.terminate()
    salt.minions["web"].kill()


def last(stack):
    return [result for result in stack.logged() if result["groups"]][-1]


def woken(groups):
    return set(groups["answered_at_once"] + groups["woke_after_retry"])


@pytest.mark.parametrize("cause", [pytest.param("deletion", marks=pytest.mark.quick("salt-wake")), "restart"])
def test_after_a_rotation_every_minion_has_authenticated_and_the_next_command_reaches_all(salt, stack, lab, cause):
    event = salt.rotate(salt.minions["web"]) if cause == "deletion" else salt.restart()
    since = len(salt.authentications())
    with lab.burst:
        for _ in range(3):
            stack.emit(event)
    assert stack.finished() == ["SUCCEEDED"]
    assert woken(last(stack)["groups"]) == set(salt.minions)
    assert salt.lab.ssm.restarts == []
    assert cause == "restart" or set(salt.authentications()[since:]) == set(salt.minions)
    since = len(salt.authentications())
    assert salt.ping() == set(salt.minions)
    assert salt.authentications()[since:] == []


def test_a_rotation_during_a_wake_up_is_not_missed(salt, stack, monkeypatch):
    apply, marks = SaltWake.apply, []

    def rotating(fix, actions):
        outcomes = apply(fix, actions)
        if not marks:
            event = salt.rotate(salt.minions["web"])
            marks.append(len(salt.authentications()))
            assert "holds the lease" in stack.invoke("salt-wake", event)["results"][0]["message"]
        return outcomes

    monkeypatch.setattr(SaltWake, "apply", rotating)
    stack.emit(sample("schedule-salt"))
    assert set(stack.finished()) == {"SUCCEEDED"}
    assert set(salt.authentications()[marks[0] :]) == set(salt.minions)


def test_a_minion_that_returns_during_the_last_wait_is_pinged_and_not_restarted(salt, lab, cli, later, monkeypatch):
    ping, plan, pinged = Master.ping, SaltWake.plan, []

    def missing_web_once(master, ids, timeout):
        pinged.append(ids)
        return ping(master, [name for name in ids if name != "web" or pinged[1:]], timeout)

    def waiting_out_the_deadline(fix, seen):
        made = plan(fix, seen)
        if made.message.endswith(("is silent", "are silent")):
            later(20)
        return made

    monkeypatch.setattr(Master, "ping", missing_web_once)
    monkeypatch.setattr(SaltWake, "plan", waiting_out_the_deadline)
    ran = cli("apply", salt=[salt.settings(deadline=20, restart_minions=True)])
    assert ran.code == 0
    assert "web" in ran.report["results"][0]["groups"]["woke_after_retry"]
    assert lab.ssm.restarts == []


@pytest.mark.usefixtures("after_losses")
def test_the_dead_are_named_and_do_not_block_the_rest_when_run_on_the_master(salt, stack, lab, cli, monkeypatch):
    monkeypatch.setattr(subprocess, "run", partial(subprocess.run, cwd="/", **UNPRIVILEGED))
    cli.env = lab.ssm.environment(salt.host) | {"FLEETMEND_TABLE": stack.table}
    sent = len(lab.ssm.sent)
    local = salt.settings(name=f"lab.{salt.host.id}", instances=[], local=True, deadline=4, timeout=2)

    ran = cli("apply", "salt-wake", salt=[local])

    (result,) = ran.report["results"]
    assert ran.code == 0
    assert woken(result["groups"]) == LIVE - {"web"}
    assert len(lab.ssm.sent) == sent
    assert result["groups"]["host_terminated"] == [*DOOMED]
    assert result["groups"]["running_but_silent"] == ["web"]
    assert salt.accepted() == {*LIVE, *DOOMED}
    assert lab.ssm.restarts == []


@pytest.mark.usefixtures("after_losses")
def test_the_opt_ins_restart_the_silent_and_delete_exactly_the_dead_keys_with_one_rotation(salt, stack, lab, cli):
    cli.env = {"FLEETMEND_TABLE": stack.table}
    settings = salt.settings(instances=[], delete_keys=True, restart_minions=True, deadline=0, timeout=2)
    salt.accept(["never-seen"], salt.minions["web"])
    capped = cli("apply", salt=[settings], limits={"count": 0, "share": "0%"})
    assert capped.code == 3
    assert capped.targets("refused") == {"web"}
    assert lab.ssm.restarts == []
    assert {a["target"] for a in capped.actions() if a["action"] == "delete-key"} == set(DOOMED)
    assert salt.accepted() == LIVE | {"never-seen"}
    salt.announced("Salt Key Rotated")
    assert lab.ssm.events == []
    assert capped.report["results"][0]["groups"]["silent_otherwise"] == ["never-seen"]

    (salt.keys / "never-seen").unlink()
    assert "web" in cli("apply", salt=[settings]).targets()
    assert woken(cli("apply", salt=[settings | {"deadline": 60}]).report["results"][0]["groups"]) == LIVE
    host, _, script = next(sent for sent in lab.ssm.sent if sent[0] is salt.minions["web"])
    lab.ssm.execute(host, script)
    assert lab.ssm.restarts == [(salt.minions["web"], "salt-minion")]
    assert not list(lab.directory.rglob("pwned"))
    assert not os.path.exists("/pwned")


def test_a_termination_event_frees_the_name_of_a_rebuilt_host_and_a_clone_changes_nothing(salt, lab):
    (old,) = salt.add("app")
    stack = Stack(lab, {"salt": [salt.settings(delete_keys=True, deadline=0, timeout=2)]})
    stack.emit(sample("schedule-salt"))
    stack.finished()
    old.terminate()
    for name in ("app", "web"):
        salt.rebuild(name)
    terminated = sample("ec2-terminated")
    terminated["detail"]["instance-id"] = old.id

    with lab.burst:
        for _ in range(10):
            stack.emit(terminated)

    assert stack.finished() == ["SUCCEEDED", "SUCCEEDED"]  # The sweep's, and one for all the events.
    assert salt.accepted() == LIVE
    assert [path.name for path in salt.denied.iterdir()] == ["web"]
    assert "denied under the name of 'web'" in last(stack)["warnings"][0]


def test_a_master_is_woken_over_ssh_with_no_aws(salt, lab, cli, monkeypatch, tmp_path):
    lab.ssh.serve(salt.host, "salt1")
    salt.rotate(salt.minions["web"])
    since, calls = len(salt.authentications()), Mock(side_effect=AssertionError("a call to AWS"))
    cli.config = {"salt": [salt.settings(instances=[], ssh=lab.ssh.settings(salt.host, sudo=True))]}
    with monkeypatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("HOME", str(tmp_path))
        patch.setattr(Aws, "client", calls)
        assert "Salt 30" in cli("doctor").out
        ran = cli("apply", "salt-wake")
        salt.host.processes["sshd"].stop()
        assert "ssh to salt1 failed" in cli("apply", "salt-wake").message
    assert ran.code == 0
    assert woken(ran.report["results"][0]["groups"]) == LIVE
    assert set(salt.authentications()[since:]) == LIVE
    assert calls.call_count == 0


def test_a_key_that_moved_stays_through_a_missed_ping_and_through_a_later_silence(salt, lab, cli, monkeypatch):
    (old,) = salt.add("app-{id}")
    patient, hasty = (salt.settings(delete_keys=True, deadline=deadline) for deadline in (60, 0))
    cli("apply", salt=[patient])
    old.terminate()
    new, ping = lab.launch(), Master.ping

    def starting_after_the_first_ping(master, ids, timeout):
        answers = ping(master, ids, timeout)
        if not new.processes:
            salt.move(old, new, grains={"ipv4": [lab.address(block=2)]})
        return answers

    with monkeypatch.context() as patch:
        patch.setattr(Master, "ping", starting_after_the_first_ping)
        (result,) = cli("apply", salt=[patient]).report["results"]
    # The lab's master would accept a deleted key again, so only the report shows that it stayed.
    assert {action["action"] for action in result["actions"]} == {"ping"}
    assert new.minion in result["groups"]["woke_after_retry"]

    new.kill()
    (result,) = cli("apply", salt=[hasty]).report["results"]
    assert new.minion in salt.accepted()
    assert new.minion in result["groups"]["silent_otherwise"]


def test_a_minion_that_is_connected_to_its_other_master_is_not_restarted(salt, lab, cli):
    other = Salt(lab, twin=salt)
    failover = {"master": [other.host.address, salt.host.address], "master_type": "failover", "retry_dns": 0}
    (app,) = other.add("app-{id}", **failover)
    other.share(app, salt)
    cli.config = {"salt": [salt.settings(name=name, restart_minions=True, deadline=0) for name in ("idle", "busy")]}
    cli.config["salt"][1] |= {"instances": other.host.id, "config_dir": str(other.folder)}

    (result,) = cli("apply", "salt-wake", "--cluster", "idle").report["results"]
    assert lab.ssm.restarts == []
    assert result["groups"]["answered_elsewhere"] == [app.minion]

    lab.ssm.offline.add(other.host.id)
    ran = cli("apply", "salt-wake", "--cluster", "idle")
    assert lab.ssm.restarts == []
    assert "the master busy, which could not be asked" in ran.skipped[app.minion]


@pytest.fixture
def bad_files(salt):
    """One of each kind in each state. Returns the words that must name each."""
    folders = {"accepted": "minions", "pending": "minions_pre", "rejected": "minions_rejected"}
    kinds = {"empty": b"", "garbage": b"no key", "binary": b"\xff\xfe\x00", "unreadable": b"secret"}
    paths = {}
    for state, folder in (folders | {"denied": "minions_denied"}).items():
        for kind, content in kinds.items():
            path = paths[f"the {state} key '{state}-{kind}'"] = salt.keys.parent / folder / f"{state}-{kind}"
            path.write_bytes(content)
            path.chmod(0 if kind == "unreadable" else 0o644)
    hand_over(salt.keys.parent)
    yield sorted(paths)
    for path in paths.values():
        path.unlink(missing_ok=True)


def test_bad_key_files_are_named_and_the_rest_goes_on(salt, cli, bad_files):
    salt.accept(["spare"], salt.minions["web"])
    assert master(salt).delete({"spare": master(salt).keys().keys["spare"]}) == {}
    salt.announced("Salt Key Rotated")

    ran = cli("apply", salt=[salt.settings()])
    (result,) = ran.report["results"]
    assert ran.code == 0
    assert woken(result["groups"]) == LIVE
    assert sorted(warning.partition(" cannot be used")[0] for warning in result["warnings"]) == bad_files
    assert ran.skipped["accepted-empty"].endswith("it is empty")
    assert "16 bad key files" in cli("doctor", salt=[salt.settings()]).out


def test_a_denied_key_that_salt_cannot_read_does_not_fail_the_pings_of_the_rest(salt, cli):
    denied = salt.keys.parent / "minions_denied/web"
    denied.write_bytes(b"\xff")
    try:
        ran = cli("apply", salt=[salt.settings()])
    finally:
        denied.unlink()
    assert woken(ran.report["results"][0]["groups"]) == LIVE - {"web"}
    assert "cannot read the denied key" in ran.skipped["web"]


def test_a_key_whose_name_is_not_utf_8_does_not_fail_the_pings_of_the_rest(salt, cli):
    odd = salt.keys / os.fsdecode(b"caf\xe9")
    odd.write_bytes((salt.keys / "web").read_bytes())
    try:
        (result,) = cli("apply", salt=[salt.settings()]).report["results"]
    finally:
        odd.unlink()
    assert woken(result["groups"]) == LIVE
    assert "its name is not UTF-8" in result["warnings"][0]


def test_a_released_client_gets_only_the_fields_that_it_knows(salt):
    assert master(salt)._call("keys", None).keys() == {"keys", "rotating", "running", "version"}


def master(salt):
    return Master(partial(Ssm(Aws(), "fleetmend-salt").run, salt.host.id), str(salt.folder))


def test_a_key_that_changed_since_the_plan_is_not_deleted(salt):
    assert master(salt).delete({"web": "00000000"}).keys() == {"web"}


def test_a_key_that_only_an_ec2_host_name_speaks_for_goes_on_weak_evidence(salt, lab):
    name = f"ip-{lab.address().replace('.', '-')}.ec2.internal"
    salt.accept([name], salt.minions["web"])
    stack = Stack(
        lab, {"salt": [salt.settings(deadline=0, delete_keys=True)], "grace": 0, "limits": {"count": 0, "share": 0}}
    )
    stack.invoke("salt-wake", {})
    stack.finished()
    assert [(a["target"], a["weak"], a["outcome"]) for a in last(stack)["actions"]] == [(name, True, "refused")]


def test_ten_thousand_keys_get_past_the_output_limit(salt, lab, cli):
    names = {uuid.UUID(int=number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128).hex for number in range(10_000)}
    salt.accept(names, salt.minions["web"])
    ran = cli("plan", salt=[salt.settings(batch=1000)])
    assert master(salt).ping([*LIVE, *sorted(names)[:998]], 3).keys() == LIVE
    assert [int(action["target"].split()[0]) for action in ran.actions("planned")] == [1000] * 10 + [len(LIVE)]
    assert max(int(parameters.get("Page", 0)) for _, parameters, _ in lab.ssm.sent) > 5


def test_a_master_that_is_down_fails_clearly_and_the_others_are_still_handled(salt, lab, cli):
    other = lab.launch(tags={"fleetmend:salt": "master"})
    lab.ssm.offline.add(other.id)
    results = cli("plan", salt=[salt.settings(instances=[])]).report["results"]
    assert {r["cluster"]: r["status"] for r in results} == {f"lab.{salt.host.id}": "done", f"lab.{other.id}": "failed"}
    assert "Salt 30" in cli("doctor", salt=[salt.settings()]).out
    salt.host.kill(signal.SIGTERM)
    ran = cli("apply", salt=[salt.settings()])
    assert ran.code == 1
    assert "the Salt master is not answering" in ran.message

"""When host-join lets a new host pass, and what it says while it holds one."""

import shlex
from dataclasses import replace

import pytest

from fleetmend.app.news import news_in
from fleetmend.core.errors import UsageError
from fleetmend.core.journal import Journal
from fleetmend.core.model import Report, new_run
from fleetmend.core.state import Cell, Pause, Sheet
from tests.unit.builders import build
from tests.unit.builders.join import BOTH, CLIENT, DEAD, GROUP, TIMEOUT, VOTER, Launch, server

PASSES, HELD = ["CONTINUE"], []
STRANGER = replace(CLIENT, ambiguous=True, unready="another instance has its address too")
HOSTS = {
    "a ready client": ({"new": CLIENT}, PASSES, "it has joined Nomad one"),
    "not known yet": ({}, HELD, "Nomad one does not know it"),
    "a client that is starting": ({"new": replace(CLIENT, unready="it starts")}, HELD, "in Nomad one, it starts"),
    "a voter": ({"old": [VOTER], "new": VOTER}, PASSES, "it has joined"),
    "no vote yet": ({"old": [VOTER], "new": server("no vote", voter=False)}, HELD, "no vote"),
    "a client among servers": ({"old": [VOTER], "new": CLIENT}, HELD, "it is a client, but"),
    "a server among clients": ({"new": VOTER}, HELD, "it is a server, but"),
    "only a server among hosts that are both": ({"old": [BOTH], "new": VOTER}, HELD, "is a server and client"),
    "both among servers": ({"old": [VOTER], "new": BOTH}, PASSES, "it has joined"),
    "either in a mixed group": ({"old": [VOTER, CLIENT], "new": CLIENT}, PASSES, "it has joined"),
    "the first of its group": ({"old": []}, PASSES, "among the first"),
    "the others are pending": ({"old_state": "Pending:Wait"}, PASSES, "among the first"),
    "the other is leaving": ({"old_state": "Terminating:Wait"}, HELD, "does not know it"),
    "the other is on standby": ({"old_state": "Standby"}, HELD, "does not know it"),
    "the other is exempt": ({"old": [replace(CLIENT, exempt=True)]}, HELD, "does not know it"),
    "the other is dead": ({"old": [DEAD]}, HELD, "does not know it"),
    "any role follows the dead": ({"old": [DEAD], "new": VOTER}, PASSES, "it has joined"),
    "the others are in no cluster": ({"old": [None]}, PASSES, "no configured cluster"),
    "a stranger has the other's address": ({"old": [STRANGER]}, PASSES, "no configured cluster"),
    "back in a seat that was let go": ({"old": [VOTER], "new": server("let go", released=True)}, PASSES, "joined"),
    "let go, and back without a vote": (
        {"old": [VOTER], "new": server("let go", released=True, awaits_vote=True)},
        HELD,
        "let go",
    ),
    "let go, and back without a seat": (
        {"old": [VOTER], "new": server("let go", released=True, vacated=True)},
        HELD,
        "let go",
    ),
    "at the address of a dead seat that was let go": (
        {"old": [VOTER], "new": server("let go", released=True, doubt="is not alive")},
        HELD,
        "let go",
    ),
}


@pytest.mark.parametrize(("hosts", "answers", "reason"), HOSTS.values(), ids=HOSTS)
def test_whether_a_new_host_passes(hosts, answers, reason):
    launch = Launch(**hosts)
    result = launch.step()
    assert launch.cloud.answers == answers
    assert reason in result.message
    assert bool(result.retry_after) == (answers == HELD)


def test_a_host_must_join_every_cluster_of_its_group():
    launch = Launch(new=CLIENT)
    launch.two.members[launch.old[0]] = CLIENT
    assert launch.step().message.endswith("is held: Nomad two does not know it")
    launch.two.members[launch.host] = CLIENT
    assert launch.step(2).message.endswith("it has joined Nomad one and Nomad two")


def test_an_answer_is_on_record_with_its_reason():
    launch = Launch(new=CLIENT)
    launch.step()
    journal = Journal(launch.store)
    (action,) = journal.result(journal.passes(launch.run)[0])["actions"]
    assert (action["action"], action["outcome"], action["evidence"]) == (
        "admit-host",
        "done",
        "it has joined Nomad one",
    )


def test_a_launch_into_the_warm_pool_passes_without_a_question():
    launch = Launch()
    launch.step(notice="warming")
    assert launch.cloud.answers == PASSES
    assert list(launch.cloud.calls) == ["complete_lifecycle_action"]


def test_a_pause_does_not_stop_a_host_that_has_joined():
    launch = Launch(new=CLIENT)
    Pause(launch.store).set("freeze", "today")
    launch.step()
    assert launch.cloud.answers == PASSES


def in_the_ledger(launch):
    Sheet(launch.store, "ledger/nomad-clients/one").save({}, {"node": ["address", launch.old[0]]})


def among_the_servers(launch):
    Cell(launch.store, "servers", "nomad/one").write([[f"address-{launch.old[0]}", "", True]])


def in_an_earlier_survey(launch):
    launch.step()


@pytest.mark.parametrize("record", [in_the_ledger, among_the_servers, in_an_earlier_survey])
def test_a_silent_cluster_of_its_group_holds_a_host_past_the_timeout(record):
    launch = Launch()
    record(launch)
    launch.one.silent = True
    result = launch.until_overdue()
    assert launch.cloud.answers == HELD
    assert "Nomad one gives no answer (no leader)" in result.message


def test_a_silent_cluster_that_no_record_ties_to_the_group_holds_a_host_until_the_timeout():
    launch = Launch(new=CLIENT)
    launch.two.silent = True
    assert launch.step().status == "waiting"
    result = launch.step(TIMEOUT)
    assert launch.cloud.answers == PASSES
    assert "was not checked in Nomad two" in result.warnings[0]


def test_a_silent_cluster_that_has_said_that_it_does_not_know_the_group_holds_nothing():
    launch = Launch()
    launch.step()
    launch.two.silent, launch.one.members[launch.host] = True, CLIENT
    launch.step(60)
    assert launch.cloud.answers == PASSES


def test_the_first_servers_pass_one_after_another_while_there_is_no_leader():
    launch = Launch(old=[])
    launch.one.silent = True
    for _ in range(3):
        launch.step(5)
        launch.launch()
    assert launch.cloud.answers == PASSES * 3


def test_that_a_cluster_did_not_know_a_new_groups_hosts_counts_for_nothing_later():
    launch = Launch(old=[])
    for _ in range(2):
        launch.step(5)
        launch.launch()
    launch.one.silent = True
    assert launch.step(2 * TIMEOUT).status == "waiting"


def test_nor_that_it_did_not_know_a_host_that_was_leaving():
    launch = Launch(old=[None], old_state="Terminating:Wait")
    launch.step()
    launch.launch()
    launch.one.silent = True
    assert launch.step(60).status == "waiting"
    assert launch.cloud.answers == PASSES


def test_a_host_that_is_leaving_and_out_of_its_cluster_already_counts_by_the_record():
    launch = Launch(old=[None], old_state="Terminating:Wait")
    in_the_ledger(launch)
    assert "Nomad one does not know it" in launch.step().message


def test_a_client_does_not_replace_a_server_that_has_left_raft():
    launch = Launch(old=[DEAD], old_state="Terminating:Wait", new=CLIENT)
    Cell(launch.store, "servers", "nomad/one").write([["address", launch.old[0], False]])
    assert "it is a client, but" in launch.step().message


def record_servers(launch, *hosts, seated=True):
    Cell(launch.store, "servers", "nomad/one").write([[f"address-{host}", host, seated] for host in hosts])


@pytest.mark.parametrize("swept", [False, True], ids=["before a sweep", "after a sweep of the new cluster"])
def test_a_server_that_has_bootstrapped_its_own_cluster_is_held(swept):
    launch = Launch(old=[None] * 3, new=VOTER)
    record_servers(launch, *launch.old, *([launch.host] if swept else []), seated=not swept)
    assert "so it is another cluster" in launch.step().message
    assert launch.cloud.answers == HELD


def test_an_address_that_leads_to_the_real_cluster_and_then_to_the_newcomers_own_holds_it():
    launch = Launch(old=[VOTER] * 3)
    launch.step()
    launch.one.members = {launch.host: VOTER}
    assert "so it is another cluster" in launch.step(2).message


def test_a_cluster_that_has_forgotten_the_other_hosts_is_known_by_a_recorded_server():
    launch = Launch(old=[None], new=VOTER)
    launch.one.members["i-elsewhere"] = VOTER
    record_servers(launch, *launch.old, "i-elsewhere")
    launch.step()
    assert launch.cloud.answers == PASSES


@pytest.mark.parametrize(
    "hosts", [{"old": [None], "old_state": "Terminating:Wait"}, {"old": [DEAD]}], ids=["left", "dead"]
)
def test_the_only_server_passes_once_the_others_have_gone(hosts):
    launch = Launch(**hosts, new=VOTER)
    record_servers(launch, *launch.old)
    launch.step()
    assert launch.cloud.answers == PASSES


def test_a_group_that_has_lost_every_host_begins_again_as_a_new_one():
    launch = Launch()
    launch.step()
    launch.cloud.states[launch.old[0]], launch.one.silent = "Terminated", True
    launch.step(TIMEOUT)
    launch.launch()
    launch.step(5)
    assert launch.cloud.answers == PASSES * 2


@pytest.mark.parametrize(("seconds", "answers"), [(9, PASSES * 2), (15, PASSES)])
def test_a_host_that_was_pending_beside_the_first_is_among_them_while_that_survey_is_shared(seconds, answers):
    launch = Launch(old=[], new=CLIENT)
    run, request = launch.run, launch.request
    launch.launch()
    launch.step(run=run, **dict(request))
    launch.step(seconds)
    assert launch.cloud.answers == answers


def test_a_survey_from_before_the_launch_does_not_make_a_host_the_first():
    launch = Launch(old=[], new=CLIENT)
    launch.step()
    launch.launch()
    assert launch.step(1).status == "waiting"


@pytest.mark.parametrize("call", ["describe_auto_scaling_groups", "describe_instances", "by_address"])
def test_an_error_of_aws_holds_the_host(call):
    launch = Launch(old=[None])
    launch.cloud.failing.add(call)
    result = launch.step()
    assert result.status == "waiting"
    assert "Throttling" in result.message


def test_other_hosts_that_ec2_does_not_list_are_not_taken_for_strangers():
    launch = Launch()
    del launch.cloud.tags[launch.old[0]]
    assert launch.step().status == "waiting"


def test_an_answer_that_fails_is_given_again():
    launch = Launch(new=CLIENT)
    launch.cloud.failing.add("complete_lifecycle_action")
    assert launch.step().retry_after
    launch.cloud.failing.clear()
    launch.step(5)
    assert launch.cloud.answers == PASSES


def news(launch, result):
    return news_in(Report(launch.run, "apply", [result]).public(), ended=not result.retry_after)


def test_a_late_host_is_announced_once_even_if_the_reason_changes():
    launch = Launch()
    assert news(launch, launch.step()) == {}
    first = launch.step(TIMEOUT)
    launch.one.silent = True
    second = launch.step(60)
    assert list(news(launch, first).values()) == ["refused"]
    assert news(launch, second) == news(launch, first)
    assert "gives no answer" in second.skipped[0].reason


def test_the_announcement_names_the_host_its_group_the_cluster_and_the_commands():
    launch = Launch()
    launch.request = launch.request.model_copy(
        update={"hook": launch.request.hook.model_copy(update={"group": "a; b"})}
    )
    result = launch.until_overdue()
    assert result.message.startswith(
        f"{launch.host} of a; b had not joined by 2027-01-15T08:15:00Z: Nomad one does not"
    )
    commands = [shlex.split(warning.partition(": ")[2]) for warning in result.warnings]
    assert [command[-1] for command in commands] == ["CONTINUE", "ABANDON"]
    assert "--auto-scaling-group-name=a; b" in commands[0]


def test_the_announcement_gives_the_clusters_last_word_if_aws_is_silent_just_then():
    launch = Launch()
    launch.step()
    launch.cloud.failing.add("describe_auto_scaling_groups")
    assert "Nomad one does not know it" in launch.step(TIMEOUT).message


def test_a_late_host_stays_held_and_passes_when_it_joins():
    launch = Launch()
    assert launch.until_overdue().retry_after == 60
    assert launch.cloud.answers == HELD
    launch.one.members[launch.host] = CLIENT
    result = launch.step(60)
    assert launch.cloud.answers == PASSES
    assert list(news(launch, result).values()) == ["warning"]


def test_a_hook_that_lapses_ends_the_work_with_a_warning():
    launch = Launch()
    launch.step()
    result = launch.step(5, notice="lapsed")
    assert result.work["phase"] == "done"
    assert "was not seen to join" in result.warnings[0]


def test_a_cancel_completes_no_hook_and_holds_against_the_events_run_and_its_repeat():
    launch = Launch()
    launch.step()
    assert launch.by_hand(cancel=launch.run).work["phase"] == "cancelled"
    launch.one.members[launch.host] = CLIENT
    assert launch.step(2).retry_after == 0
    assert launch.step(2, run=new_run(launch.now)).retry_after == 0
    assert launch.cloud.answers == HELD


def test_a_later_launch_of_the_same_instance_is_not_ended_by_the_earlier_ones_lapse():
    launch = Launch()
    launch.step()
    later = {"hook": launch.request.hook.model_copy(update={"token": f"{launch.host}/2"}), "noticed": launch.now + 60}
    launch.step(60, run=new_run(launch.now), **later)
    assert launch.step(notice="lapsed").work["phase"] == "joining"


@pytest.mark.parametrize(("new", "told"), [(CLIENT, "it has joined Nomad one"), (None, "has not joined")])
def test_a_person_is_told_whether_a_host_has_joined(new, told):
    assert told in Launch(new=new).by_hand(mode="plan").message


def test_a_person_waits_until_the_timeout_and_answers_no_hook():
    launch = Launch(abandon=True)
    run = new_run(launch.now)
    assert launch.by_hand(run=run).status == "waiting"
    assert launch.by_hand(TIMEOUT, run=run).status == "refused"
    launch.one.members[launch.host] = CLIENT
    assert launch.by_hand().status == "done"
    assert launch.cloud.answers == HELD


@pytest.mark.parametrize(("tags", "cause"), [({}, "is in no Auto Scaling group"), (None, "EC2 does not list")])
def test_a_person_who_names_a_stranger_is_told_so(tags, cause):
    launch = Launch()
    launch.cloud.tags = {} if tags is None else {launch.host: tags}
    result = launch.by_hand()
    assert result.status == "failed"
    assert cause in result.message


def test_there_is_no_sweep():
    with pytest.raises(UsageError, match="name an instance"):
        build("host-join", {"nomad": [{"address": "nomad"}]})


@pytest.mark.parametrize(
    ("waited", "heartbeat_timeout", "pause"), [(0, 600, 2), (200, 600, 20), (800, 600, 60), (800, 30, 10)]
)
def test_passes_grow_rarer_but_keep_the_hook_alive(waited, heartbeat_timeout, pause):
    launch = Launch()
    launch.cloud.heartbeat_timeout = heartbeat_timeout
    launch.step()
    assert launch.step(waited).retry_after == pause


def test_a_scale_out_of_200_stays_within_the_rates():
    launch, hosts, passes = Launch(), {}, 0
    del launch.cloud.states[launch.host]
    for _ in range(200):
        launch.launch()
        hosts[launch.host] = (launch.run, launch.request)
    due = dict.fromkeys(hosts, 0)
    for second in range(200):
        if second == 120:
            launch.one.members |= dict.fromkeys(hosts, CLIENT)
        for host in [host for host, when in due.items() if when == second]:
            launch.run, launch.request = hosts[host]
            due[host] += launch.step().retry_after
            passes += 1
        launch.now += 1
    assert launch.cloud.answers == PASSES * 200
    assert passes <= 200 * 5, "each pass sends a heartbeat"
    assert launch.cloud.calls["describe_instances"] <= 200 / 15
    assert launch.cloud.calls["describe_auto_scaling_groups"] <= 200 / 15


def test_only_two_surveys_begin_in_a_second():
    launch = Launch()
    for _ in range(5):
        result = launch.step()
        launch.launch()
    assert launch.cloud.calls["describe_auto_scaling_groups"] == 2
    assert "waits for its turn" in result.message


def test_no_tag_but_the_exemption_is_stored():
    launch = Launch()
    launch.cloud.tags[launch.host] |= {"fleetmend": "ignore", "password": "hunter2"}
    launch.step()
    stored = Cell(launch.store, "survey", GROUP).read()
    assert stored["newcomers"][launch.host]["instance"]["tags"] == {"fleetmend": "ignore"}

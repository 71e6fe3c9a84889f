"""The guards of host-join."""

from lab.mutants.guard import Guard


def _passes(scenario):
    return f"test_whether_a_new_host_passes[{scenario}]"


def _abandon(code, scenario, within="_objection_of"):
    return Guard(code, "False", f"test_whether_a_late_host_is_abandoned[{scenario}]", within=within)


GUARDS = {
    "join: only its own kind of hook": Guard(
        "all(event.detail_type != HOOK_EVENTS[hook.transition] for event in spec.events)",
        "False",
        "test_a_function_answers_only_its_own_kind_of_hook",
    ),
    "join: held until ready": Guard(
        "membership.unready and not _is_back_in_its_seat(membership)", "False", _passes("no vote yet")
    ),
    "join: in its group's role": Guard(
        'role not in (*place.roles, "server and client")', "False", _passes("a client among servers")
    ),
    "join: a leaving host counts": Guard(
        "state.startswith(_SETTLED)", 'state == "InService"', _passes("the other is leaving")
    ),
    "join: a silent cluster of its group holds": Guard(
        "on_record(store, participant, settled, addresses)",
        "False",
        "test_a_silent_cluster_of_its_group_holds_a_host_past_the_timeout[in_the_ledger]",
    ),
    "join: a survey is younger than the launch": Guard(
        "instance in last.newcomers", "True", "test_a_survey_from_before_the_launch_does_not_make_a_host_the_first"
    ),
    "join: abandoning is an opt-in": Guard(
        "seen.settings.abandon and not objection",
        "not objection",
        "test_whether_a_late_host_is_abandoned[not opted in]",
    ),
    "join: not abandoned in silence": Guard(
        'seen.problem or next(iter(seen.silences.values()), "")',
        '""',
        "test_whether_a_late_host_is_abandoned[a silent AWS]",
    ),
    "join: not abandoned just after a doubt": Guard(
        "state.last_doubt is not None", "False", "test_a_host_gets_time_to_join_after_a_doubt"
    ),
    "join: not abandoned if exempt": _abandon("membership.exempt", "exempt by its meta"),
    "join: not abandoned if ambiguous": _abandon("membership.ambiguous", "ambiguous"),
    "join: not abandoned at work": _abandon("participant.runs_work(seen.instance, view)", "at work", "JoinReader"),
    "join: no leader is abandoned": _abandon("membership.seat.leader", "the leader"),
    "join: the floor on voters": _abandon("left < (view.min_voters or USUAL_VOTERS)", "the third healthy voter"),
    "join: the majority": _abandon("view.raft.objection(membership.seat.id, keeps_seat=True)", "the majority needs it"),
    "join: the tag is read again": Guard(
        "instance.ignored", "False", "test_the_tag_is_read_again_just_before_a_host_is_abandoned", within="HostJoin"
    ),
    "join: abandoning is under the cap": Guard(
        'replace(super().action(), weak=True, key=f"{self.name} {self.host} {digest(self.hook.token)}")',
        "super().action()",
        "test_a_bad_image_is_abandoned_only_as_often_as_the_cap_allows",
    ),
    "join: a cluster of its own": Guard(
        "_is_another_cluster(place, seen.views[key].raft)",
        "False",
        "test_a_server_that_has_bootstrapped_its_own_cluster_is_held",
    ),
}

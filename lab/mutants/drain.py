"""The guards of host-drain, and those that it shares with the roll."""

from lab.mutants.guard import Guard


def _client(scenario):
    return f"test_a_client[{scenario}]"


def _server(scenario):
    return f"test_a_server[{scenario}]"


def _doubt(scenario):
    return f"test_what_is_not_known[{scenario}]"


def _probe(scenario):
    return f"test_a_silent_voter_is_doubted_unless_it_answers_the_leader[{scenario}]"


def _put_back(scenario):
    return f"test_putting_back[{scenario}]"


def _order(scenario):
    return f"test_the_order[{scenario}]"


def _floor(scenario):
    return f"test_a_floor[{scenario}]"


def _two_nomads(scenario):
    return f"test_two_nomad_clusters[{scenario}]"


GUARDS = {
    "drain: held until empty": Guard(
        'left.append(WorkLeft(f"{tasks} to stop", f"{tasks} had stopped"))',
        "None",
        _client("system tasks are still stopping"),
    ),
    "drain: held until its jobs run": Guard(
        "shortfall(state.jobs, seen.running)", "[]", _client("its job does not run elsewhere yet"), within="work_left"
    ),
    "drain: a listing that hides": Guard(
        "host.hides_allocations", "False", _client("the token hides namespaces"), within="work_left"
    ),
    "drain: an exempt client": Guard(
        code="host is None or seen.problem or is_left_alone(state, seen)",
        without="host is None or seen.problem",
        test=_client("an exempt client"),
    ),
    "drain: an exempt client is not drained again": Guard(
        "host.node and not seen.exempt", "host.node", _client("it becomes exempt, and its drain is ended")
    ),
    "drain: an operator's end stands": Guard(
        "_ended_by_an_operator(state, host, seen)", "False", _client("an operator ends a drain by hand")
    ),
    "drain: an old warning": Guard(
        code="self.spot_warning is not None and self.now > self.spot_warning + SPOT_NOTICE + OVERTIME",
        without="False",
        test=_client("a Spot warning that is years old"),
    ),
    "drain: an answered hook": Guard(
        code="seen.previous and seen.previous.hook == seen.request.hook",
        without="False",
        test=_client("the event comes again after the release"),
    ),
    "drain: an old deadline forces nothing": Guard(
        code="_is_new_notice(state, seen)",
        without="False",
        test=_client("an ended drain by hand, and a scale-in a day later"),
    ),
    "drain: an error is no answer": Guard(
        "unanswered(seen)", "seen.problem", _doubt("Consul does not answer"), within="in_doubt"
    ),
    "drain: an error waits for the deadline": Guard(
        "seen.now >= client_deadline(state, seen)", "True", _doubt("a client, before its deadline"), within="in_doubt"
    ),
    "drain: only a client goes unchecked": Guard(
        'state.role == "client"', "True", _doubt("a server, past that deadline"), within="may_go_as_a_client"
    ),
    "drain: the sweeps' list of servers": Guard(
        "seen.was_server", "False", _doubt("the sweeps knew a client as a Consul server"), within="with_findings"
    ),
    "drain: a pause holds a server": Guard(
        'state.role == "server"', "False", _server("a pause"), within="_while_paused"
    ),
    "drain: every cluster must agree": Guard(
        code="not (other and is_over(other))", without="False", test=_doubt("another cluster is draining it")
    ),
    "drain: the objection holds": Guard(
        code='"; ".join(filter(None, objections))', without='""', test=_server("an exempt one that the quorum needs")
    ),
    "drain: the rafts' leases": Guard(
        code="leases_of(state, seen)",
        without="()",
        test="test_a_voter_is_released_under_the_lease_of_each_raft_that_it_is_in",
        within="_leaving_rafts",
    ),
    "drain: only our own change is put back": Guard(
        code="not drained_by_another(node, label=drained.label, before=drained.drain_before)",
        without="True",
        test=_put_back("somebody else has drained it since"),
        within="is_as_we_left_it",
    ),
    "drain: an operator's end after a lost answer": Guard(
        "_answer_was_lost(state.drained, host, seen)",
        "False",
        _client("an operator ends a drain by hand whose answer was lost"),
    ),
    "drain: an operator's cordon": Guard(
        "cordoned_since_its_drain(node)", "False", "test_a_client_that_an_operator_has_cordoned_since_is_not_put_back"
    ),
    "drain: a server that no instance is known for": Guard(
        "server.seated and not server.instance",
        "False",
        "test_the_role_on_record[EC2 fails, and a server's instance is not known]",
    ),
    "drain: a server's instance": Guard(
        "self.instance == instance",
        "False",
        "test_the_role_on_record[a Consul server is named after it, at another address]",
        within="may_run_on",
    ),
    "drain: a start under a hook": Guard(
        "seen.still_held", "False", _put_back("it starts while its hook holds it"), within="has_returned"
    ),
    "drain: a Spot host's vote": Guard(
        "self._warn_the_other_drains(seen)",
        "None",
        "test_no_server_is_released_on_the_vote_of_one_that_has_had_a_spot_warning",
    ),
    "drain: a Spot host's late vote": Guard(
        "ReleasedHosts(self._context).note(seen.instance, seen.addresses, since=warned, until=warned + NOTED_FOR)",
        "None",
        "test_no_drain_counts_on_a_vote_that_came_after_a_spot_warning",
    ),
    "drain: a Spot host's seat": Guard(
        "departures.count_as_dead(seat.id, may_stay=True, instance=seen.instance)",
        "None",
        "test_a_spot_warning_names_the_seat_for_a_restart_of_etcd_which_reads_no_addresses",
    ),
    "drain: a hook that may have lapsed": Guard(
        "is_new and hook_has_lapsed(self.context, request)",
        "False",
        "test_a_late_event_starts_no_deadline_while_auto_scaling_cannot_say_that_its_hook_holds",
    ),
    "drain: a hook that may have lapsed since": Guard(
        "self._last_look_at_the_hook()",
        "None",
        "test_a_host_is_not_drained_again_while_auto_scaling_cannot_say_that_its_hook_holds",
    ),
    "drain: a stranger's word": Guard(
        "fellows.isdisjoint(participant.raft_ids(view))",
        "False",
        "test_a_server_on_record_is_not_released_on_the_word_of_another_cluster[0]",
    ),
    "drain: a swept stranger's word": Guard(
        "server.lineage in lineages",
        "True",
        "test_a_server_on_record_is_not_released_on_the_word_of_another_cluster[2]",
    ),
    "drain: a voter that goes unreleased": Guard(
        "count_lost_seats_as_dead(turn.state, seen, self.context)",
        "None",
        "test_a_voter_that_goes_unreleased_counts_as_dead[somebody completes its hook]",
    ),
    "drain: a crash is no try": Guard(
        "was_cut_short and not last.tried_late", "False", _order("a crash is no try, even past the deadline")
    ),
    "drain: services that are back go again": Guard(
        "was_undone and not last.redone_late",
        "False",
        _order("services that are back go again, even past the deadline"),
    ),
    "drain: an old start": Guard(
        "seen.request.noticed >= last.since", "True", _put_back("the start is older than the drain")
    ),
    "drain: all are asked first": Guard(
        "not state.has_begun", "False", _order("a host that may have to stay keeps its work"), within="_leaving"
    ),
    "drain: a later objection keeps it serving": Guard(
        code="_held_before_a_change(state, seen) or withdrawing(state, seen)",
        without="withdrawing(state, seen)",
        test=_order("an objection since then keeps it serving"),
    ),
    "drain: a hold stops the work's clock": Guard(
        "not state.has_begun", "False", "test_a_hold_uses_up_none_of_the_works_time", within="with_findings"
    ),
    "drain: services before rafts": Guard(
        "withdrawing(state, seen)", "None", _order("a server's services come before its rafts")
    ),
    "drain: a failing withdrawal has a deadline": Guard(
        "seen.now < deadline", "True", _order("it holds no client past its deadline"), within="withdrawing"
    ),
    "drain: a late Spot host": Guard(
        "seen.now >= state.spot_warning + SPOT_WITHDRAWAL",
        "False",
        _order("slow work keeps no Spot host in the answers"),
    ),
    "drain: what lapses is repeated": Guard(
        "cluster in state.lapsing", "False", "test_what_lapses_is_repeated_while_a_server_is_held"
    ),
    "drain: an exempt host's services": Guard(
        "seen.nomad_only or seen.exempt", "seen.nomad_only", "test_a_host_that_nomad_exempts_is_untouched_in_consul"
    ),
    "drain: another system's client": Guard(
        "RUNS_WORK in knowing", "bool(knowing)", _order("a Consul client may be a server of a silent Nomad")
    ),
    "drain: a silent cluster that was never swept": Guard(
        "all(servers.values())", "True", "test_the_role_of_a_host_without_work[Nomad is silent, and was never swept]"
    ),
    "drain: another Consul": Guard(
        code="origins.objection_to_cluster(origin, address, view, [seen.instance])",
        without='""',
        test="test_a_server_is_held_while_the_config_leads_to_another_consul",
    ),
    "drain: a returned agent's report is waited for": Guard(
        code="now >= since + SETTLED_AFTER",
        without="True",
        test="test_a_maintenance_that_reaches_the_catalog_after_the_agent_has_joined_is_ended",
    ),
    "drain: only the finisher releases": Guard(
        code="seen.finisher and not seen.nomad_only",
        without="False",
        test=_two_nomads("nor does it in a pause"),
    ),
    "drain: the finisher waits for the others": Guard(
        "not (other and is_clear(other))", "False", _two_nomads("and not before")
    ),
    "floor: the group's size": Guard(
        "below_group_size(seen.instance, seen.views, capacity)", '""', _floor("no replacement has been launched")
    ),
    "floor: min_voters": Guard("below_min_voters(seen.instance, seen.views)", '""', _floor("min_voters")),
    "floor: hosts that leave too": Guard(
        "host.stays", "True", _floor("two that leave do not count on each other"), within="staying_beside"
    ),
    "floor: an image that makes no voter": Guard(
        "others[other].template in proven", "True", _floor("a new image joins as a client")
    ),
    "floor: a silent Auto Scaling": Guard(
        "seen.capacity_problem", '""', _floor("Auto Scaling is silent"), within="in_doubt"
    ),
    "voters: Consul's quorum": Guard(
        "raft.objection(way.server, keeps_seat=way.keeps_seat)", '""', _server("Consul cannot spare it")
    ),
    "voters: a seat that may return": Guard(
        "way.keeps_seat", "False", _server("an exempt one of four, with another dead"), within="way_out"
    ),
    "voters: an exempt server": Guard(
        "member is None or host.exempt",
        "member is None",
        "test_an_exempt_server_is_offered_no_way_out_but_with_its_seat",
    ),
    "voters: a vote to come": Guard(
        "peer.voter or peer.id in returning",
        "peer.voter",
        _server("a released one is seated again, and has no vote yet"),
    ),
    "voters: the probe": Guard("peer.id in silent", "False", _server("another fails its probe"), within="doubt"),
    "voters: gossip": Guard("peer.id not in alive", "False", _server("another is dead in gossip"), within="doubt"),
    "voters: new figures": Guard(
        'report.get("LastContact") != before[voter.id].get("LastContact")',
        "True",
        _probe("none is within reach, and one has just died"),
    ),
    "voters: figures of the same term": Guard(
        'leader.get("LastTerm") != term', "False", _probe("the leader is elected again, and has other figures")
    ),
    "voters: figures of the same leader": Guard(
        "host_of(read_leader()) != leader", "False", _probe("a new leader's own report still names the old one")
    ),
    "voters: figures of a failure": Guard(
        'not report["Healthy"]', "False", _probe("its figures change because it has failed")
    ),
    "floor: a doubt does not lift it": Guard(
        "self.dead", "self.doubt", _floor("the leaver is out of our reach"), within="still_votes"
    ),
    "voters: autopilot": Guard(
        code="return UNKNOWN_TO_AUTOPILOT",
        without='return ""',
        test=_server("autopilot does not answer"),
    ),
    "voters: a vote that came after the release": Guard(
        "ReleasedHosts(self._context).servers_among(peers)",
        "set()",
        "test_no_drain_counts_on_a_vote_that_came_after_the_release",
    ),
    "voters: a late vote in Nomad": Guard(
        "ReleasedHosts(self._context).servers_among(cluster.peers)", "()", "test_no_roll_counts_on_such_a_vote_in_nomad"
    ),
    "voters: an old event ends no release": Guard(
        'release["since"] <= back_at', "True", "test_an_event_from_before_the_release_does_not_end_it"
    ),
    "voters: the released are dead": Guard(
        "seat.doubt if seat.id == leaving else seat.objection", "seat.doubt", _server("another has been released")
    ),
}

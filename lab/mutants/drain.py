"""The guards of host-drain, and those that it shares with the roll."""

from lab.mutants.guard import Guard


def _client(scenario):
    return f"test_a_client[{scenario}]"


def _server(scenario):
    return f"test_a_server[{scenario}]"


def _doubt(scenario):
    return f"test_what_is_not_known[{scenario}]"


def _put_back(scenario):
    return f"test_putting_back[{scenario}]"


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
        "seen.was_server", "False", _doubt("the sweeps knew a client as a Consul server"), within="_with_findings"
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
        within="_leaving",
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
        "departures.count_as_dead(seat.id, may_stay=True)",
        "None",
        "test_no_server_is_released_on_the_vote_of_one_that_has_had_a_spot_warning",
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
    "drain: an old start": Guard(
        "seen.request.noticed >= last.since", "True", _put_back("the start is older than the drain")
    ),
    "voters: Consul's quorum": Guard(
        "raft.objection(way.server, keeps_seat=way.keeps_seat)", '""', _server("Consul cannot spare it")
    ),
    "voters: a seat that may return": Guard(
        "way.keeps_seat", "False", _server("an exempt one of four, with another dead")
    ),
    "voters: an exempt server": Guard(
        "member is None or host.exempt", "member is None", _server("an exempt one goes with its seat")
    ),
    "voters: a vote to come": Guard(
        "peer.voter or peer.id in returning",
        "peer.voter",
        _server("a released one is seated again, and has no vote yet"),
    ),
    "voters: the probe": Guard("peer.id in silent", "False", _server("another fails its probe")),
    "voters: gossip": Guard("peer.id not in alive", "False", _server("another is dead in gossip")),
    "voters: autopilot": Guard(
        code='return "is unknown to autopilot; may the token read its health report?"',
        without='return ""',
        test=_server("autopilot does not answer"),
    ),
    "voters: the released are dead": Guard(
        "seat.doubt if seat.id == leaving else seat.objection", "seat.doubt", _server("another has been released")
    ),
}

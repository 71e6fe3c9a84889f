"""The order of a drain through several clusters: ask all, move the work, withdraw the services, leave each raft."""

from fleetmend.core.model import DONE, Outcome
from fleetmend.fixes.nomad.participant import NomadView
from fleetmend.fixes.shared.seats import DeadSeat
from tests.unit.builders import NOW
from tests.unit.builders.drain import (
    BY_HAND,
    SCALE_IN,
    SPOT,
    client,
    cluster,
    datacenter,
    drain,
    group,
    scenarios,
    server,
    state_after,
    summary,
    unjoined,
)

DRAINS, WAITS = "draining: waiting, drain-node", "draining: waiting"
WITHDRAWS, RETIRES = "withdrawing: waiting, start-maintenance", "retiring: waiting, retire-server"
LEAVES, RELEASED = "retiring: waiting, leave-raft", "releasing: done, release-host"
HELD, RETRIED = "retiring: refused", "looking: waiting"

BUSY, DRAINING, EMPTY = client(jobs=["web"]), client(jobs=["web"], drain="draining"), client(drain="complete")
LEADER, S2, S3 = server("s1", leader=True), server("s2"), server("s3")
DOWN = "connection refused"
ERROR, KEPT = Outcome("unknown", DOWN), Outcome("kept", "its agent is out of reach")


def as_a_client(**agent):
    return datacenter(clients=["c1"], **agent)


def as_a_server(name, **changes):
    return datacenter(name, "s3", "s1", **changes)


def begun(request=SCALE_IN, **seen):
    return state_after(drain(BUSY, request=request, **{"consul": as_a_client()} | seen))


def tried(outcome, request=SCALE_IN):
    """The state once the client is empty, and its first withdrawal has had this outcome."""
    return state_after(drain(EMPTY, request=request, state=begun(request), consul=as_a_client()), outcome)


def cut_short(state, after=0):
    """The state of a pass that has crashed before its withdrawal."""
    return drain(EMPTY, state=state, consul=as_a_client(), after=after).state


def with_its_services_back(state):
    """A pass after the deadline, once somebody has ended the maintenance."""
    return drain(EMPTY, state=state, consul=as_a_client(), after=900)


def first_withdrawn_late():
    return state_after(drain(EMPTY, state=begun(), consul=as_a_client(), after=900), DONE)


def held_with_its_work():
    return drain(BUSY, consul=as_a_server("c1", down=["s3"])).state


ORDER = {
    "work comes first": (lambda: drain(BUSY, consul=as_a_client()), DRAINS),
    "no service is withdrawn while work moves": (lambda: drain(DRAINING, state=begun(), consul=as_a_client()), WAITS),
    "then the services": (lambda: drain(EMPTY, state=begun(), consul=as_a_client()), WITHDRAWS),
    "a crash is no try, even past the deadline": (
        lambda: drain(EMPTY, state=cut_short(begun()), consul=as_a_client(), after=900),
        WITHDRAWS,
    ),
    "a second crash does not hold a client": (
        lambda: drain(EMPTY, state=cut_short(cut_short(begun()), after=900), consul=as_a_client(), after=990),
        RELEASED,
    ),
    "services that are back go again, even past the deadline": (lambda: with_its_services_back(tried(DONE)), WITHDRAWS),
    "they do so after a first try that was late": (lambda: with_its_services_back(first_withdrawn_late()), WITHDRAWS),
    "a crash is no try at that either": (
        lambda: with_its_services_back(with_its_services_back(tried(DONE)).state),
        WITHDRAWS,
    ),
    "services that come back once more do not hold a client": (
        lambda: with_its_services_back(state_after(with_its_services_back(tried(DONE)), DONE)),
        RELEASED,
    ),
    "then a client goes": (lambda: drain(EMPTY, state=begun(), consul=as_a_client(withdrawn="maintenance")), RELEASED),
    "a server's services come before its rafts": (lambda: drain(S2, LEADER, S3, consul=as_a_server("s2")), WITHDRAWS),
    "then Nomad's raft": (lambda: drain(S2, LEADER, S3, consul=as_a_server("s2", withdrawn="maintenance")), RETIRES),
    "Consul's raft is last": (
        lambda: drain(unjoined("s2"), LEADER, S3, consul=as_a_server("s2", withdrawn="maintenance")),
        LEAVES,
    ),
    "a host that may have to stay keeps its work": (lambda: drain(BUSY, consul=as_a_server("c1", down=["s3"])), HELD),
    "it keeps it while a cluster is silent": (lambda: drain(BUSY, consul_problem=DOWN, was_server=True), RETRIED),
    "a person is refused": (
        lambda: drain(BUSY, request=BY_HAND, consul=as_a_server("c1", down=["s3"])),
        "no work: refused",
    ),
    "work that has begun to move goes on": (
        lambda: drain(DRAINING, state=begun(consul=as_a_server("c1")), consul=as_a_server("c1", down=["s3"])),
        WAITS,
    ),
    "an objection since then keeps it serving": (
        lambda: drain(EMPTY, state=begun(consul=as_a_server("c1")), consul=as_a_server("c1", down=["s3"])),
        HELD,
    ),
    "Nomad is silent, so nothing shows that the work has moved": (
        lambda: drain(BUSY, state=begun(), problem=DOWN, consul=as_a_client()),
        RETRIED,
    ),
    "Nomad is still silent at the deadline": (
        lambda: drain(BUSY, state=begun(), problem=DOWN, consul=as_a_client(), after=900),
        WITHDRAWS,
    ),
    "a Consul client may be a server of a silent Nomad": (
        lambda: drain(
            BUSY,
            state=drain(BUSY, problem=DOWN, consul=as_a_client()).state,
            problem=DOWN,
            consul=as_a_client(),
            after=900,
        ),
        "looking: refused",
    ),
    "a failed withdrawal is tried again": (lambda: drain(EMPTY, state=tried(ERROR), consul=as_a_client()), WITHDRAWS),
    "it holds no client past its deadline": (
        lambda: drain(EMPTY, state=tried(ERROR), consul=as_a_client(), after=900),
        RELEASED,
    ),
    "a way that is closed gives way to the next, at the deadline too": (
        lambda: drain(EMPTY, state=tried(KEPT), consul=as_a_client(), after=900),
        "withdrawing: waiting, add-critical-check",
    ),
    "a host that Consul exempts is untouched in Nomad": (
        lambda: drain(S2, LEADER, S3, consul=as_a_server("s2", meta={"fleetmend": "ignore"})),
        "retiring: waiting, count-as-dead",
    ),
    "a Spot host's work moves whatever the quorum says": (
        lambda: drain(BUSY, request=SPOT, consul=as_a_server("c1", down=["s3"])),
        DRAINS,
    ),
    "its services go too": (
        lambda: drain(EMPTY, request=SPOT, state=begun(SPOT), consul=as_a_server("c1", down=["s3"])),
        WITHDRAWS,
    ),
    "its seat stays if the quorum needs that": (
        lambda: drain(
            EMPTY, request=SPOT, state=begun(SPOT), consul=as_a_server("c1", down=["s3"], withdrawn="maintenance")
        ),
        HELD,
    ),
    "slow work keeps no Spot host in the answers": (
        lambda: drain(DRAINING, request=SPOT, state=begun(SPOT), consul=as_a_client(), after=60),
        "draining: waiting, start-maintenance",
    ),
    "a person's nomad-drain withdraws nothing": (
        lambda: drain(EMPTY, request=BY_HAND, state=begun(BY_HAND), consul=as_a_client(), nomad_only=True),
        "done: done",
    ),
    "and it leaves no raft but Nomad's": (
        lambda: drain(EMPTY, request=BY_HAND, state=begun(BY_HAND), consul=as_a_server("c1"), nomad_only=True),
        "retiring: waiting, count-as-dead",
    ),
    "Consul alone": (lambda: drain(unjoined("c1"), region="", consul=as_a_client()), WITHDRAWS),
    "Consul alone, and silent, by hand": (
        lambda: drain(unjoined("c1"), region="", request=BY_HAND, consul_problem=DOWN),
        "no work: failed",
    ),
}


@scenarios(ORDER)
def test_the_order(decide, expected):
    assert summary(decide()) == expected


def test_a_host_that_nomad_exempts_is_untouched_in_consul():
    exempt = client()
    exempt.host.node["Meta"] = {"fleetmend": "ignore"}
    assert summary(drain(exempt, consul=as_a_client())) == RELEASED


def test_a_hold_uses_up_none_of_the_works_time():
    steps = drain(BUSY, state=held_with_its_work(), consul=as_a_server("c1"), after=7200).steps
    assert [step.name for step in steps] == ["drain-node"]
    assert steps[0].seconds == 900


def test_a_client_that_goes_with_its_services_says_so():
    (warning,) = drain(EMPTY, state=tried(ERROR), consul=as_a_client(), after=900).warnings
    assert warning == f"Consul dc1 may still send it requests: {DOWN}"


def test_a_client_whose_services_came_back_twice_says_so():
    decision = with_its_services_back(state_after(with_its_services_back(tried(DONE)), DONE))
    assert decision.warnings == ["Consul dc1 may still send it requests: somebody has put its services back again"]


def test_a_client_whose_last_try_was_cut_short_says_so():
    decision = with_its_services_back(cut_short(cut_short(begun()), after=900))
    assert decision.warnings == ["Consul dc1 may still send it requests: the last try was cut short"]


def test_a_hook_brings_late_tries_of_its_own():
    late = drain(EMPTY, request=BY_HAND, state=begun(BY_HAND), consul=as_a_client(), after=900).state
    assert late.withdrawals["consul/dc1"].tried_late
    hooked = drain(EMPTY, request=SCALE_IN | {"noticed": NOW + 910}, state=late, consul=as_a_client(), after=910).state
    assert summary(drain(EMPTY, state=hooked, consul=as_a_client(), after=9000)) == WITHDRAWS


def test_a_plan_lists_work_then_services_then_each_raft():
    both = server("c1")
    both.host.node = BUSY.host.node
    decision = drain(both, LEADER, S3, request={"mode": "plan"}, consul=as_a_server("c1"))
    assert [step.name for step in decision.remaining] == [
        "drain-node",
        "start-maintenance",
        "retire-server",
        "leave-raft",
    ]


def test_a_server_that_has_left_is_released_under_the_lease_of_that_raft():
    left = state_after(drain(unjoined("s2"), region="", consul=as_a_server("s2", withdrawn="maintenance")))
    decision = drain(unjoined("s2"), region="", state=left, consul=datacenter("s3", "s1"))
    assert summary(decision) == RELEASED
    assert decision.leases == ["consul/dc1"]


def test_a_drain_by_hand_says_how_to_bring_its_server_back():
    seated = as_a_server("s2", withdrawn="maintenance")
    left = state_after(drain(unjoined("s2"), region="", request=BY_HAND, consul=seated))
    decision = drain(unjoined("s2"), region="", request=BY_HAND, state=left, consul=datacenter("s3", "s1"))
    assert "left Consul dc1's raft; to bring it back, restart its agent" in decision.warnings[-1]


def test_one_of_two_consul_voters_is_told_to_leave_by_hand_if_nomad_can_spare_it():
    assert "`consul leave`" in drain(S2, LEADER, S3, consul=datacenter("s2", "s1")).message


def test_nomads_only_voter_is_not_told_that_a_leave_from_consul_lets_it_go():
    message = drain(LEADER, consul=datacenter("s1", "s2")).message
    assert "in Nomad default, that would leave 0 healthy of 1 voter," in message
    assert "`consul leave`" not in message


def test_a_persons_nomad_drain_is_only_warned_of_the_groups_size():
    decision = drain(S2, LEADER, S3, request={"mode": "plan"}, nomad_only=True, capacity=group(3, "s1", "s2", "s3"))
    assert summary(decision) == RETIRES
    assert "which is meant to have 3" in decision.warnings[-1]


def consul_seat(name):
    return DeadSeat(system="consul", cluster="dc1", server=name)


def beside_half_out(*names, **seen):
    """The drain of s2, while these servers are on record as having left Nomad's raft and not yet Consul's."""
    half_out = {server(name).host.instance.id: [consul_seat(name)] for name in names}
    consul = datacenter("s2", "s3", "s4", "s5", "s1", withdrawn="maintenance", down=seen.pop("down", ()))
    return drain(S2, LEADER, S3, consul=consul, half_out=half_out, **seen)


ONE_AT_A_TIME = {
    "it waits for one that is half out": (lambda: beside_half_out("s4"), "retiring: waiting"),
    "not once that is out": (lambda: beside_half_out("s9"), RETIRES),
    "two that have both begun do not wait for each other": (lambda: beside_half_out("s2", "s4"), RETIRES),
    "having begun passes no quorum check": (lambda: beside_half_out("s2", down=["s4", "s5"]), HELD),
}


@scenarios(ONE_AT_A_TIME)
def test_servers_go_one_at_a_time(decide, expected):
    assert summary(decide()) == expected


def test_a_repeated_step_does_not_prolong_the_wait_of_others():
    assert beside_half_out().state.later_seats == (consul_seat("s2"),)
    assert beside_half_out(released=["s2"]).state.later_seats == ()


def in_east(*hosts, west=None, west_hosts=(EMPTY,), **seen):
    """The drain in the first of two Nomad clusters. `west` is the state of the other, which is the finisher."""
    views = [NomadView(cluster(*west_hosts, name="west")), *seen.pop("consul", as_a_client())]
    return drain(*hosts, region="east", finisher="west", elsewhere={"west": west}, consul=views, **seen)


def in_west(*hosts, east=None, east_hosts=(EMPTY,), **seen):
    views = [NomadView(cluster(*east_hosts, name="east")), *seen.pop("consul", as_a_client())]
    return drain(*hosts, region="west", elsewhere={"east": east}, consul=views, **seen)


C1, NOBODY = server("c1"), unjoined("c1")
VOTERS = (C1, LEADER, S3)
MAINTAINED = as_a_server("c1", withdrawn="maintenance")


def east_is(**progress):
    return begun().changed(**progress)


TWO_NOMADS = {
    "each moves its own work": (lambda: in_east(BUSY), DRAINS),
    "a voter of the other that cannot go keeps its work": (
        lambda: in_east(BUSY, west_hosts=[server("c1", leader=True)]),
        HELD,
    ),
    "the first withdraws nothing, and does not release": (lambda: in_east(EMPTY, state=begun()), "releasing: waiting"),
    "nor does it in a pause": (lambda: in_east(BUSY, west=begun(), paused=True), "releasing: waiting"),
    "the finisher waits for the other's work": (lambda: in_west(NOBODY, east=begun()), WAITS),
    "then it withdraws": (lambda: in_west(NOBODY, east=east_is(work_has_moved=True)), WITHDRAWS),
    "the first leaves no raft before that": (lambda: in_east(*VOTERS, west=begun()), "retiring: waiting"),
    "after that it does": (lambda: in_east(*VOTERS, west=east_is(services_are_out=True)), RETIRES),
    "Consul's raft waits for the other's": (
        lambda: in_west(NOBODY, east=east_is(work_has_moved=True), east_hosts=VOTERS, consul=MAINTAINED),
        "retiring: waiting",
    ),
    "it waits if that server is seated again": (
        lambda: in_west(NOBODY, east=east_is(phase="releasing"), east_hosts=VOTERS, consul=MAINTAINED),
        "retiring: waiting",
    ),
    "then the finisher leaves it": (
        lambda: in_west(NOBODY, east=east_is(phase="releasing"), consul=MAINTAINED),
        LEAVES,
    ),
    "the finisher releases once the other is done": (
        lambda: in_west(NOBODY, east=east_is(phase="releasing"), consul=[]),
        RELEASED,
    ),
    "and not before": (
        lambda: in_west(NOBODY, east=east_is(work_has_moved=True), consul=[]),
        "releasing: waiting",
    ),
    "a client goes at the deadline of its work, though the finisher's Nomad is silent": (
        lambda: in_west(NOBODY, east=east_is(phase="releasing", deadline=NOW), problem=DOWN, consul=[]),
        RELEASED,
    ),
    "by hand, the other has given up": (
        lambda: in_west(NOBODY, request=BY_HAND, east=east_is(phase="failed")),
        "failed: failed",
    ),
    "by hand, the other does not know the host": (
        lambda: in_west(NOBODY, request=BY_HAND, east_hosts=[NOBODY]),
        WITHDRAWS,
    ),
    "by hand, for one of them only": (lambda: in_west(BUSY, request={"cluster": "west"}), "no work: refused"),
}


@scenarios(TWO_NOMADS)
def test_two_nomad_clusters(decide, expected):
    assert summary(decide()) == expected


def test_a_drain_by_hand_says_how_to_make_its_client_eligible_again():
    decision = drain(EMPTY, request=BY_HAND, state=begun(BY_HAND), consul=as_a_client(withdrawn="maintenance"))
    assert decision.warnings[0].endswith("nomad node eligibility -enable c1")

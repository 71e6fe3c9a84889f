import pytest

from fleetmend.core import engine
from fleetmend.fixes.etcd import back_out, ending, look, plan, restore_rules, trust
from fleetmend.fixes.etcd.pending import Worked
from fleetmend.fixes.etcd.state import State
from lab.simulation.etcd import invariants, simulate
from lab.simulation.etcd.script import Script


def test_one_member_is_down_at_most_no_file_is_damaged_and_every_roll_ends():
    tally = simulate(range(8), steps=250)
    phases = ("staging", "trusting", "installing", "restarting-dependants", "distrusting", "backing-out", "cancelling")
    exercised = [f"phase: {phase}" for phase in phases] + [f"ended: {end}" for end in ("done", "failed", "cancelled")]
    exercised += [f"fault: {fault}" for fault in ("before", "after", "crash before", "crash after", "move")]
    exercised += ["fault: a script dies part-way", "fault: a slow probe", "fault: a passing alert"]
    exercised += ["puppet", "exempt", "fill_disk", "set_pause", "a member replaced", "restore-files: done"]
    exercised += [f"delivered late: {how}" for how in ("run", "void")]
    assert [what for what in exercised if not tally[what]] == []


def test_a_seed_decides_what_happens_to_the_members():
    first = simulate([5], steps=30)
    assert simulate([5], steps=30) == first
    assert simulate([9], steps=30) != first


def restarts_without_waiting(patch):
    patch(plan, "progress", lambda pending, seen: Worked())
    patch(plan.objections, "to_roll", lambda due, seen: "")
    patch(plan, "quorum_objection", lambda quorum, action: None)
    patch(engine, "quorum_objection", lambda quorum, action: None)
    patch(Script, "_require_voters", lambda script, change: None)


def ignores_exemptions(patch):
    patch(look.Instance, "ignored", False)


def puts_everything_back(patch):
    patch(restore_rules, "objection", lambda backup, state, seen: "" if seen.member(backup.member) else "it is gone")
    patch(back_out, "_to_restore", lambda state: [backup for backup in state.backups if backup.fate == "installed"])


def trusts_any_ca_file(patch):
    patch(trust, "shut_out_by", lambda *_: None)
    patch(plan.order, "shut_out_by", lambda *_: None)


def has_no_deadline(patch):
    patch(State, "overdue", lambda state, now: False)
    patch(invariants, "MOST_PASSES", 150)


def says_nothing(patch):
    patch(ending, "_left_behind", lambda state, seen: [])


@pytest.mark.parametrize(
    ("defect", "violation"),
    [
        (restarts_without_waiting, "two members are down"),
        (ignores_exemptions, "an exempt host was touched"),
        (puts_everything_back, "a live file is damaged"),
        (trusts_any_ca_file, "a live file is damaged"),
        (has_no_deadline, "does not end"),
        (says_nothing, "neither back nor named"),
    ],
)
def test_each_invariant_catches_a_fix_that_breaks_it(monkeypatch, defect, violation):
    defect(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=violation):
        simulate(range(20), steps=120)

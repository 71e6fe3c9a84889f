"""Fixes of other packages: their options, events, checks and config, and what a broken one may cost."""

import sys
from dataclasses import replace
from importlib.metadata import EntryPoint
from types import ModuleType

import pytest

import fleetmend
from fleetmend import (
    DONE,
    HOST_EVENTS,
    Action,
    Check,
    Duration,
    Event,
    Finding,
    Fix,
    Option,
    Outcome,
    Plan,
    Skip,
    Spec,
    Strict,
    gone,
)
from fleetmend.aws.events import request_for
from fleetmend.core.errors import UsageError
from fleetmend.fixes import registry

OLDER_THAN = Option(name="older_than", help="only locks of 100% this age", type=Duration, metavar="TIME")
OWNER = Option(name="owner", help="only this owner's locks", many=True)
CONFIG = {"plugins": {"stale-locks": {"locks": ["a", "b"]}}}
built = []


class Section(Strict):
    locks: tuple[str, ...]


class StaleLocks(Fix):
    name = "stale-locks"

    def __init__(self, locks, request):
        super().__init__("locks", "prod")
        self.locks, self.older_than, self.owners = locks, OLDER_THAN.value(request), OWNER.value(request)

    def observe(self):
        return self.locks

    def plan(self, seen):
        return Plan([Action("unlock", lock, "it is old", weak=True) for lock in seen])

    def apply(self, actions):
        return [DONE] * len(actions)


def build(context, request):
    built.append(StaleLocks(context.config.section("stale-locks", Section).locks, request))
    return built[-1:]


def examine(doctor, needs):
    doctor.check("locks", "reachable", lambda: Finding("warning", "slow", "add a replica"))


SPEC = Spec(
    name="stale-locks",
    module=__name__,
    config=Section,
    options=(OLDER_THAN, OWNER),
    events=(Event(source="locks", detail_type="Lock Expired"),),
    checks=(Check(f"{__name__}:examine"),),
    cannot_undo={"unlock": "its owner must take it again"},
)


@pytest.fixture
def install(monkeypatch):
    """Adds an entry point, for a spec or with this text. The plugin above is there already."""

    def add(name, spec):
        if not isinstance(spec, str):
            setattr(package, f"spec{len(entries)}", spec)
            spec = f"a_package:spec{len(entries)}"
        entries.append(EntryPoint(name, spec, registry.ENTRY_POINTS))
        registry.installed.cache_clear()

    entries, package = [], ModuleType("a_package")
    monkeypatch.setitem(sys.modules, "a_package", package)
    monkeypatch.setattr(registry, "entry_points", lambda group: entries)
    add("stale-locks", SPEC)
    yield add
    registry.installed.cache_clear()
    registry._entry_point_names.cache_clear()


pytestmark = pytest.mark.usefixtures("install")


@pytest.mark.parametrize("name", fleetmend.__all__)
def test_each_public_name_is_there(name):
    assert getattr(fleetmend, name) is not None


def test_its_options_are_flags(cli):
    assert cli("plan", "stale-locks", "--older-than", "1h", "--owner", "x", "--owner", "y", **CONFIG).code == 0
    assert built[-1].older_than == 3600
    assert built[-1].owners == ("x", "y")
    assert "stale-locks: only locks of 100% this age" in " ".join(cli.text("plan", "--help").out.split())


def test_its_options_are_keys_of_its_console_event():
    request = request_for("stale-locks", {"older_than": "1h", "owner": "x"}, "plan")
    assert OLDER_THAN.value(request) == 3600
    assert OWNER.value(request) == ("x",)


@pytest.mark.parametrize(
    ("event", "error"),
    [
        ({"older_then": "1h"}, "did you mean 'older_than'"),
        ({"older_than": "soon"}, "older_than: expected a duration"),
        ({"owner": []}, "owner: "),
        ({"owner": None}, "owner: has no value"),
    ],
)
def test_a_bad_console_event_is_refused(event, error):
    with pytest.raises(UsageError, match=error):
        request_for("stale-locks", event, "plan")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["stale-locks", "--older-than", "soon"], "older_than: expected a duration"),
        (["stale-locks", "--instance-id", "i-0123abcd"], "stale-locks does not take instance_ids"),
        (["consul-hosts", "--owner", "x"], "consul-hosts does not take owner"),
        (["--instance-id", "i-0123abcd"], "no configured fix has a use for this instance_ids"),
    ],
)
def test_an_option_is_never_ignored(cli, arguments, error):
    ran = cli("apply", *arguments, **CONFIG)
    assert ran.code == 2
    assert error in ran.report["error"]


def test_an_approval_asks_with_the_options_of_the_refused_run(cli):
    cli.config = CONFIG | {"limits": {"count": 1}}
    refused = cli("apply", "stale-locks", "--owner", "x")
    assert refused.code == 3
    assert cli("apply", "--approve", refused.report["run"]).targets() == {"a", "b"}
    assert built[-1].owners == ("x",)
    assert cli("status").report["approvals"] == []


def test_its_event_is_routed_to_it_alone():
    event = {"source": "locks", "detail-type": "Lock Expired", "time": "2026-01-31T12:00:00Z", "detail": {}}
    assert request_for("stale-locks", event, "apply").trigger == "event"
    with pytest.raises(UsageError, match="consul-hosts does not handle"):
        request_for("consul-hosts", event, "apply")


def test_doctor_runs_its_checks(cli):
    assert cli("doctor", **CONFIG).report["checks"][-1]["remedy"] == "add a replica"


def test_undo_gives_its_reason(cli):
    run = cli("apply", **CONFIG).report["run"]
    assert cli("undo", run, **CONFIG).skipped == dict.fromkeys("ab", "its owner must take it again")


def test_the_schema_has_its_section(cli):
    schema = cli("schema").report
    assert "stale-locks" in schema["$defs"]["Plugins"]["properties"]
    assert "locks" in schema["$defs"]["Section"]["properties"]


def test_installing_it_does_not_turn_it_on(cli):
    assert "there is nothing to run" in cli("apply", grace=1).report["error"]
    assert "add a section `stale-locks` under `plugins`" in cli("apply", "stale-locks", grace=1).report["error"]


@pytest.mark.parametrize(
    ("section", "error"),
    [
        ({"lock": []}, "plugins: stale-locks: unknown key 'lock'; did you mean 'locks'?"),
        (None, "plugins: stale-locks: locks: Field required"),
        ({"token:s3cret": None}, "plugins: stale-locks: unknown key 'token:'; put a space after the colon"),
    ],
)
def test_a_bad_section_fails_its_own_plugin_with_the_cause(cli, section, error):
    cli.config = {"plugins": {"stale-locks": section}}
    assert cli("apply").message == error
    assert cli("doctor").report["checks"][-1]["detail"] == error
    assert cli("status").report["problems"] == [f"stale-locks cannot run: {error}"]


@pytest.mark.parametrize(
    ("config", "error"),
    [
        ({"plugins": {"consul-hosts": {}}}, "consul-hosts is no plugin"),
        (CONFIG | {"fixes": {"stale-lock": {}}}, "did you mean 'stale-locks'?"),
        ({"fixes": {"stale-locks": {}}}, "a plugin needs its section"),
    ],
)
def test_a_config_that_other_installations_would_refuse_is_refused_here_too(cli, config, error):
    ran = cli("apply", **config)
    assert ran.code == 2
    assert error in ran.report["error"]


def test_doctor_warns_of_a_section_whose_plugin_is_not_installed(cli):
    check = cli("doctor", plugins={"stale-lokcs": {}}).report["checks"][-1]
    assert check["subject"] == "plugin stale-lokcs"
    assert check["status"] == "warning"


OTHER = replace(SPEC, name="other", options=())
BROKEN = {
    "it cannot be imported": ("no_such_package:SPEC", "No module named 'no_such_package'"),
    "it is no spec": (StaleLocks, "expected a fleetmend.Spec"),
    "its entry point has another name": (replace(OTHER, name="another"), "with the name 'other'"),
    "it has no section": (replace(OTHER, config=None), "its spec needs `config`"),
    "its option is a flag of the command": (replace(OTHER, options=(replace(OWNER, name="json"),)), "option 'json'"),
    "its option is another fix's": (replace(OTHER, options=(replace(OWNER, name="group"),)), "option 'group'"),
    "it has an option twice": (
        replace(OTHER, options=(replace(OWNER, name="x"), replace(OLDER_THAN, name="x"))),
        "'x'",
    ),
    "its options are no options": (replace(OTHER, options=("owner",)), "options"),
    "it would ignore an event's instance": (replace(OTHER, events=HOST_EVENTS), "instance_ids"),
    "it needs an unknown system": (replace(OTHER, systems=("redis",)), "redis"),
    "its checks are no checks": (replace(OTHER, checks=(examine,)), "fleetmend.Check"),
    "its option has two metavars": (replace(OTHER, options=(replace(OWNER, name="x", metavar=("A", "B")),)), "texts"),
    "it is a workflow": (replace(OTHER, workflow=True), "not for plugins"),
    "its module is missing": (replace(OTHER, module="no_such_module"), "No module named 'no_such_module'"),
    "it builds another's fix": (OTHER, "must have the name 'other'"),
}


@pytest.mark.parametrize(("spec", "why"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_fails_alone(cli, install, spec, why):
    install("other", spec)
    cli.config = {"plugins": CONFIG["plugins"] | {"other": {"locks": []}}}
    ran = cli("apply")
    assert ran.code == 1
    assert ran.targets() == {"a", "b"}
    assert why in ran.message
    assert cli("status").code == 0
    assert cli("pause", "it is broken").code == 0


def test_a_broken_plugin_does_not_hold_up_the_approval_of_another(cli, install):
    install("other", "no_such_package:SPEC")
    cli.config = {"plugins": CONFIG["plugins"] | {"other": {}}, "limits": {"count": 1}}
    refused = cli("apply")
    assert refused.targets("refused") == {"a", "b"}
    assert cli("apply", "--approve", refused.report["run"]).targets() == {"a", "b"}


def test_a_plugin_that_breaks_after_the_review_says_so(cli, monkeypatch):
    cli.config = CONFIG | {"limits": {"count": 1}}
    run = cli("apply").report["run"]
    monkeypatch.setattr(StaleLocks, "__init__", lambda fix, *_: Fix.__init__(fix, "locks", ""))
    assert cli("apply", "--approve", run).message == "a fix must give the name of its cluster to `Fix.__init__`"


def test_a_plugin_cannot_take_the_name_of_a_built_in_fix(install):
    install("consul-hosts", replace(OTHER, name="consul-hosts"))
    assert registry.spec_of("consul-hosts") in registry.BUILT_IN
    assert "is taken" in registry.installed().broken["consul-hosts"]


def test_two_plugins_with_one_name_both_stay_off(cli, install):
    install("stale-locks", replace(SPEC, sweeps=False))
    ran = cli("apply", **CONFIG)
    assert ran.actions() == []
    assert "the name stale-locks is taken" in ran.message


def test_a_pause_imports_no_plugin(cli, monkeypatch):
    monkeypatch.setattr(EntryPoint, "load", lambda entry: pytest.fail("it was imported"))
    assert cli.text("--config", "apply", "pause", "plan").code == 0
    assert cli("resume").code == 0


@pytest.mark.parametrize("command", ["cancel", "undo"])
def test_a_cancel_or_an_undo_imports_no_plugin_to_find_its_run(cli, monkeypatch, command):
    monkeypatch.setattr(EntryPoint, "load", lambda entry: pytest.fail("it was imported"))
    assert "is not on record" in cli(command, "20260131T120000Z-0123abcd", **CONFIG).report["error"]


def test_a_bad_variable_stops_no_pause(cli):
    cli.env = {"FLEETMEND_PARAMETER_CACHE": "30s", "FLEETMEND_MODE": "aply"}
    assert cli("pause", "a network change").code == 0


BAD_PLANS = {
    "no plan": None,
    "a testimony as the evidence": Plan([Action("unlock", "a", gone("it is old"))]),
    "a number as the target": Plan([Action("unlock", 7, "it is old")]),
    "data that is no JSON": Plan([Action("unlock", "a", "it is old", data={"owners": {"x"}})]),
    "an error as a reason": Plan(skipped=[Skip("a", ValueError())]),
    "an error as a warning": Plan(warnings=[ValueError()]),
    "an action that is done already": Plan([Action("unlock", "a", "it is old", outcome="done")]),
}


@pytest.mark.parametrize("plan", BAD_PLANS.values(), ids=BAD_PLANS)
def test_a_bad_plan_fails_and_leaves_a_readable_record(cli, monkeypatch, plan):
    monkeypatch.setattr(StaleLocks, "plan", lambda fix, seen: plan)
    assert cli("plan", **CONFIG).code == 1
    assert [row["outcome"] for row in cli("history").report["history"]] == ["failed"]


@pytest.mark.parametrize(
    "plan",
    [
        Plan([Action("unlock", "a", "it is old", outcome="refused")]),
        Plan([Action("unlock", "a", "it is old", outcome="kept")]),
        Plan([Action("unlock", "a", "it is old")], status="refused"),
        Plan([Action("unlock", "a", "it is old")], status="failed"),
    ],
)
def test_what_a_plugin_holds_back_is_not_applied(cli, monkeypatch, plan):
    applied = []
    monkeypatch.setattr(StaleLocks, "plan", lambda fix, seen: plan)
    monkeypatch.setattr(StaleLocks, "apply", lambda fix, actions: applied.extend(actions))
    ran = cli("apply", **CONFIG)
    assert ran.targets("refused") | ran.targets("kept") == {"a"}
    assert applied == []


@pytest.mark.parametrize("returned", [None, DONE, [], [Outcome("ok")], [Outcome("unknown")], [Outcome("failed", 7)]])
def test_an_action_with_a_bad_outcome_is_on_record_as_perhaps_taken(cli, monkeypatch, returned):
    monkeypatch.setattr(StaleLocks, "apply", lambda fix, actions: returned)
    ran = cli("apply", **CONFIG)
    assert ran.code == 1
    assert ran.targets("unknown") == {"a"}


@pytest.mark.parametrize("method", ["__init__", "observe", "plan", "batch_size", "apply"])
def test_a_plugin_that_prints_and_exits_fails_with_a_report(cli, monkeypatch, method):
    monkeypatch.setattr(StaleLocks, method, lambda *_: print("bye") or sys.exit(0))
    ran = cli("apply", **CONFIG)
    assert ran.code == 1
    assert ran.message == "the plugin called sys.exit"


def test_what_a_generator_prints_stays_out_of_the_report(cli, monkeypatch):
    monkeypatch.setattr(StaleLocks, "apply", lambda fix, actions: (print("unlocked") or DONE for _ in actions))
    assert cli("apply", **CONFIG).targets() == {"a", "b"}


def test_a_plugin_cannot_act_despite_a_pause(cli, monkeypatch):
    monkeypatch.setattr(StaleLocks, "plan", lambda *_: Plan([Action("unlock", "a", "old")], despite_pause=True))
    cli("pause", "a network change")
    assert cli("apply", **CONFIG).targets("refused") == {"a"}


def test_an_approval_is_for_the_reviewed_targets_alone(cli, monkeypatch):
    monkeypatch.setattr(StaleLocks, "approves_by_target", False)
    run = cli("apply", **CONFIG, limits={"count": 0}).report["run"]
    more = {"stale-locks": {"locks": ["a", "b", "c"]}}
    assert cli("apply", "--approve", run, plugins=more).targets() == {"a", "b"}


@pytest.mark.parametrize(("answer", "status"), [("s3cret", "ok"), (False, "failed"), (Finding("error"), "failed")])
def test_a_probe_shows_only_a_finding(cli, monkeypatch, answer, status):
    monkeypatch.setitem(globals(), "examine", lambda doctor, _: doctor.check("locks", "token", lambda: answer))
    ran = cli("doctor", **CONFIG)
    assert ran.report["checks"][-1]["status"] == status
    assert "s3cret" not in ran.out


def test_an_event_sets_its_declared_options_and_nothing_else(install):
    def arriving(detail):
        event = {"source": "locks", "detail-type": "Held", "time": "2026-01-31T12:00:00Z", "detail": detail}
        return request_for("other", event, "plan")

    held = Event(source="locks", detail_type="Held", read=lambda event: event.detail, fields=("older_than",))
    install("other", replace(OTHER, options=(OLDER_THAN,), events=(held,)))
    assert OLDER_THAN.value(arriving({"older_than": "1h"})) == 3600
    with pytest.raises(UsageError, match="'mode', which is not among its `fields`"):
        arriving({"mode": "apply"})

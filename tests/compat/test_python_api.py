"""Programs that import fleetmend keep working."""

import time

import pytest

from tests.compat import released
from tests.compat.signatures import NAMES, breaks, parsed, signature_of

pytestmark = pytest.mark.no_cluster

SIGNATURES = released("signatures")


@pytest.mark.parametrize("module", [name for name in NAMES if ":" not in name])
def test_each_released_name_is_there_and_takes_the_same_calls(module):
    broken = {}
    for name in (name for name in NAMES if name.partition(":")[0] == module):
        try:
            today = signature_of(name)
        except (ImportError, AttributeError) as error:
            broken[name] = [f"it is gone: {error}"]
            continue
        if name in SIGNATURES:
            found = ["it cannot be called"] if today is None else breaks(parsed(SIGNATURES[name]), today)
            broken |= {name: found} if found else {}
    assert broken == {}


def test_a_program_with_a_fix_of_its_own_runs_under_the_engine(tmp_path):
    from fleetmend.core.config_source import read_config
    from fleetmend.core.engine import Engine
    from fleetmend.core.journal import Journal
    from fleetmend.core.model import DONE, Action, Fix, Plan, Request, Skip, new_run
    from fleetmend.store.sqlite import SqliteStore

    class Leases(Fix):
        name = "leases"

        def observe(self):
            return dict(leases)

        def plan(self, seen):
            expired = [Action("revoke", name, "expired", weak=True, data={"was": name}) for name in seen if seen[name]]
            return Plan(expired, [Skip(name, "in use") for name in seen if not seen[name]])

        def apply(self, actions):
            for action in actions:
                del leases[action.target]
            return [DONE] * len(actions)

    def run(config):
        engine = Engine(read_config(config, {}), store, time.time() + 180)
        return engine.run(new_run(time.time()), Request(mode="apply"), [Leases("dhcp", "prod")])

    leases, store = {"old": True, "current": False}, SqliteStore(tmp_path / "state.db")
    assert run("limits: {count: 0}").status == "refused"
    report = run("")

    assert leases == {"current": False}
    assert report.status == "done"
    assert report.retry_after == 0
    assert report.why.startswith("prod")
    assert report.results[0].skipped == [Skip("current", "in use")]
    journal = Journal(store)
    assert [copy["data"] for copy in journal.copies(journal.passes(report.run)[0])] == [{"was": "old"}]


def test_a_program_can_catch_every_error_by_one_class(tmp_path):
    from fleetmend.aws.runtime import EventFailed
    from fleetmend.core.errors import FleetmendError, RemoteError, StoreError, UsageError
    from fleetmend.fixes.context import Context

    assert all(issubclass(kind, FleetmendError) for kind in (EventFailed, RemoteError, StoreError, UsageError))
    with pytest.raises(UsageError):
        Context.load({"FLEETMEND_CONFIG": str(tmp_path / "missing.yaml")})

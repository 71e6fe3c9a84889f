"""The history and the ledger, as they are read with no cluster at hand."""

import shutil
import time

import pytest

from fleetmend.core.ledger import Ledger
from fleetmend.store import open_store
from tests.compat import released, stored
from tests.compat.compare import losses

pytestmark = pytest.mark.no_cluster


def test_the_history_opens_whole_from_the_very_bytes(upgrade, lab, cli, monkeypatch):
    fixture = released("history")
    upgrade.deploy({})
    if upgrade.stack:
        upgrade.write(stored.read_sqlite(stored.STATE_FILE))
    else:
        shutil.copyfile(stored.STATE_FILE, cli.state)
    monkeypatch.setattr(time, "time", lambda: fixture["written"])

    history = cli("history").report["history"]

    assert losses(fixture["history"], history, any_order=True) == []


@pytest.mark.parametrize(("variable", "folder"), [("HOME", ".local/state/fleetmend"), ("XDG_STATE_HOME", "fleetmend")])
def test_the_state_file_is_found_where_the_release_kept_it(cli, tmp_path, monkeypatch, variable, folder):
    (tmp_path / folder).mkdir(parents=True)
    shutil.copyfile(stored.STATE_FILE, tmp_path / folder / "state.db")
    cli.env = {"FLEETMEND_STATE": "", "XDG_STATE_HOME": "", variable: str(tmp_path)}
    monkeypatch.setattr(time, "time", lambda: released("history")["written"])
    assert cli("history").report["history"] != []


def test_each_field_of_a_binding_keeps_its_meaning(upgrade, lab, cli):
    upgrade.open("bindings", {}, {})
    store = open_store({"FLEETMEND_STATE": str(cli.state)} | cli.env, lab.cloud.client)
    known, meant = Ledger(store, "consul/lab").known, upgrade.fixture["bindings"]
    assert {node: {field: getattr(known[node], field) for field in meant[node]} for node in known} == meant

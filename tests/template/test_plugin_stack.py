"""The sample plugin's function, within its role, beside a fleetmend stack that does not have the plugin."""

import pytest

from fleetmend.fixes import registry
from lab import ROOT
from lab.aws.events import about, sample
from lab.aws.plugin_stack import FOLDER, PluginStack, Zone
from lab.aws.stack import Stack, matching_rules


@pytest.fixture
def zone(lab):
    return Zone(lab)


@pytest.fixture
def main(lab, zone):
    config = {"salt": [{}], "plugins": {"stale-dns": {"zone": zone.id}}}
    return Stack(lab, config | {"fixes": {"stale-dns": {"limits": {"count": 1}}}})


@pytest.fixture
def own(main, zone, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / FOLDER)
    yield PluginStack(main, zone, Mode="apply")
    registry.installed.cache_clear()


def test_the_other_functions_accept_the_section_of_a_plugin_that_they_lack(main):
    assert main.invoke("salt-wake", {"status": True})["problems"] == []


def test_a_termination_removes_that_hosts_record_alone_and_is_told(lab, zone, main, own):
    alive, dead, other = (zone.add(lab.launch()) for _ in range(3))
    dead.terminate()
    other.terminate()
    assert list(matching_rules(own.template, about(dead))) == ["StaleDnsFunctionTerminated"]
    assert own.invoke("stale-dns", about(dead))["status"] == "done"
    assert zone.hosts() == {alive.id, other.id}
    assert f"delete-record {dead.id}" in main.notifications()[0]


@pytest.mark.parametrize("stack", ["main", "own"])
def test_a_printed_approval_works_without_the_plugin_through_either_stack(lab, zone, main, own, stack):
    alive, *dead = (zone.add(lab.launch()) for _ in range(3))
    for host in dead:
        host.terminate()
    report = own.invoke("stale-dns", sample("schedule"))
    assert report["status"] == "refused"
    assert f"fleetmend apply --approve {report['run']} --stack {own.name}" in main.notifications()[0]
    assert {"main": main, "own": own}[stack].command("apply", "--approve", report["run"]).returncode == 0
    assert zone.hosts() == {alive.id}


def test_the_plugin_reads_a_bundled_config(lab, zone, own):
    main = Stack(lab, {"plugins": {"stale-dns": {"zone": zone.id}}}, Config="bundled")
    assert PluginStack(main, zone).invoke("stale-dns", sample("schedule"))["status"] == "done"


def test_a_pause_of_the_fleetmend_stack_holds_the_plugin(lab, zone, main, own):
    dead = zone.add(lab.launch())
    dead.terminate()
    assert main.command("pause", "a network change").returncode == 0
    assert own.invoke("stale-dns", about(dead))["status"] == "refused"
    assert zone.hosts() == {dead.id}


def test_a_record_that_may_serve_a_live_host_stays(lab, zone, own):
    alive, stopped, forgotten = (zone.add(lab.launch()) for _ in range(3))
    exempt = zone.add(lab.launch(tags={"fleetmend": "ignore"}))
    repointed = zone.add(lab.launch(), address=alive.address)
    moved_out = zone.add(lab.launch(), address=lab.on_premises().address)
    only_mentioned = zone.add(lab.launch(), name="db-was-{id}")
    stopped.stop()
    forgotten.terminate(forget=True)
    for host in (exempt, repointed, moved_out, only_mentioned):
        host.terminate()
    (result,) = own.invoke("stale-dns", sample("schedule"))["results"]
    assert result["status"] == "done"
    assert result["actions"] == []


def test_each_record_of_a_host_is_judged_by_its_own_address(lab, zone, own):
    alive, dead = zone.add(lab.launch()), zone.add(lab.launch())
    zone.add(dead, name="{id}.repointed", address=alive.address)
    dead.terminate()
    (result,) = own.invoke("stale-dns", about(dead))["results"]
    assert [action["target"] for action in result["actions"]] == [f"{dead.id}.hosts.example.com."]
    assert [skip["target"] for skip in result["skipped"]] == [f"{dead.id}.repointed.hosts.example.com."]

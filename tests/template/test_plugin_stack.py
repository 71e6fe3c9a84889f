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
    config = {"salt": [{}], "plugins": {"stale-dns": {"zones": [zone.id]}}, "fixes": {"stale-dns": {"limits": {}}}}
    return Stack(lab, config | {"limits": {"count": 0, "share": "0%"}})


@pytest.fixture
def own(main, zone, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / FOLDER)
    monkeypatch.setattr(registry, "_registered", registry.Plugins())
    return PluginStack(main, zone, Mode="apply")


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


def test_the_approval_that_a_notification_prints_works_without_the_plugin(lab, zone, main, own):
    alive, forgotten = zone.add(lab.launch()), zone.add(lab.launch())
    forgotten.terminate(forget=True)
    report = own.invoke("stale-dns", sample("schedule"))
    assert report["status"] == "refused"
    assert f"fleetmend apply --approve {report['run']} --stack {own.name}" in main.notifications()[0]
    assert own.command("apply", "--approve", report["run"]).returncode == 0
    assert zone.hosts() == {alive.id}


def test_a_pause_of_the_fleetmend_stack_holds_the_plugin(lab, zone, main, own):
    dead = zone.add(lab.launch())
    dead.terminate()
    assert main.command("pause", "a network change").returncode == 0
    assert own.invoke("stale-dns", about(dead))["status"] == "refused"
    assert zone.hosts() == {dead.id}


def test_a_host_that_ec2_cannot_speak_for_keeps_its_record(lab, zone, own):
    zone.add(lab.launch())
    stopped, exempt = zone.add(lab.launch()), zone.add(lab.launch(tags={"fleetmend": "ignore"}))
    stopped.stop()
    exempt.terminate()
    elsewhere = lab.on_premises()
    elsewhere.id = "i-0123456789abcdef0"
    zone.add(elsewhere)
    (result,) = own.invoke("stale-dns", sample("schedule"))["results"]
    assert result["actions"] == []
    assert len(result["skipped"]) == 4

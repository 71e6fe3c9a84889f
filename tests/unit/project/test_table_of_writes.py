"""docs/safety.md lists every call that changes anything."""

import re

import pytest

from lab import ROOT
from lab.mutants.source import file_of_test
from lab.writes import Write, writes


def rows():
    section = (ROOT / "docs/safety.md").read_text().partition("## Every call that changes anything")[2]
    lines = [line for line in section.partition("\n## ")[0].splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def code_in(cell):
    return re.findall("`([^`]+)`", cell)


def test_the_table_has_each_write_and_no_other():
    listed = {
        Write(call, place) for calls, places, _, _ in rows() for call in code_in(calls) for place in code_in(places)
    }
    assert listed == writes()


@pytest.mark.parametrize("row", rows(), ids=lambda row: row[1])
def test_each_row_has_its_guards_and_a_test_that_exists(row):
    _, _, guards, tests = row
    assert guards
    assert code_in(tests)
    for test in code_in(tests):
        assert file_of_test(test).name.startswith("test_")


ADAPTER = """
class Vault:
    def remove_peer(self, peer):
        self._ask(peer)

    def _ask(self, peer):
        self.call("post", "sys/storage/raft/remove-peer", peer)

    def peers(self):
        return self.call("get", "sys/storage/raft/configuration")
"""
HELPER = """
def evict(vault, peer):
    _remove(vault, peer)

def _remove(vault, peer):
    vault.remove_peer(peer)
"""


@pytest.mark.parametrize(
    ("code", "call"),
    [
        ("vault.remove_peer(peer)", "remove_peer"),
        ("each(vault.remove_peer, peers)", "remove_peer"),
        ('consul.call("delete", f"kv/{key}")', "delete kv"),
        ('consul.call("PUT", "txn")', "put txn"),
        ('aws.call("ec2", "terminate_instances", InstanceIds=ids)', "terminate_instances"),
        ('aws.client("ec2").stop_instances(InstanceIds=ids)', "stop_instances"),
        ("session.post(url)", "post"),
        ('transport.run(host, {"Marker": marker})', "script"),
        ('subprocess.run(["ssh", host])', "script"),
        ("vault.peers()", None),
        ('aws.call("ec2", "describe_instances")', None),
    ],
)
def test_a_new_write_is_found(tmp_path, code, call):
    for name, text in {"systems/vault.py": ADAPTER, "fixes/new.py": f"def apply():\n    {code}"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    assert writes(tmp_path) == ({Write(call, "fixes/new.py:apply")} if call else set())


@pytest.mark.parametrize(
    "code",
    [
        "from fleetmend.fixes.vault.peers import evict; evict(vault, peer)",
        "from fleetmend.fixes.vault.peers import evict as drop; each(drop, peers)",
        "from fleetmend.fixes.vault import peers; peers.evict(vault, peer)",
    ],
)
def test_a_write_through_another_folders_function_is_found(tmp_path, code):
    files = {"systems/vault.py": ADAPTER, "fixes/new.py": f"def apply():\n    {code}", "fixes/vault/peers.py": HELPER}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    assert Write("evict", "fixes/new.py:apply") in writes(tmp_path)

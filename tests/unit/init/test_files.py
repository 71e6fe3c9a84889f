"""init overwrites nothing unasked, writes both files or neither, and writes what the template takes."""

import errno
import re
from pathlib import Path

import pytest

from fleetmend.core.config_source import read_config
from lab import ROOT
from lab.aws.template import Template

EVERY_SYSTEM = "--clusters=consul nomad=nomad.example.com vault=vault.example.com etcd salt"
EVERY_OPTION = [
    "--network=subnet-0a1b2c3d sg-0a1b2c3d",
    "--boundary=arn:aws-us-gov:iam::111122223333:policy/a/b+c=d,e.f@g",
    "--email=ops@example.com",
    "--role-path=/a/b+c=d,e.f@g/",
    "--existing-table=old-Table-1A2B3C",
]


def put(path, text="mine"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize("path", ["config/fleetmend.yaml", "samconfig.toml", "samconfig.yaml"])
def test_a_file_in_the_way_stops_it_before_any_question(init, path):
    put(path)
    ran = init.for_a_stack(typing=[])
    assert f"{path} exists already" in ran.err
    assert ran.out == ""
    assert init.files == {path: "mine", "template.yaml": ""}


def test_force_replaces_both_and_leaves_nothing_else(init):
    put("config/fleetmend.yaml")
    put("samconfig.toml")
    init.for_a_stack("--force")
    assert list(init.files) == ["config/fleetmend.yaml", "samconfig.toml", "template.yaml"]
    assert "mine" not in init.files.values()


def test_force_does_not_rename_the_stack_unasked(init):
    init.for_a_stack("--stack=prod")
    before = init.files
    assert "deploys the stack 'prod'" in init.for_a_stack("--force").err
    assert init.files == before


def test_force_does_not_write_through_a_link(init, tmp_path):
    put(tmp_path / "shared.toml")
    Path("samconfig.toml").symlink_to(tmp_path / "shared.toml")
    init.for_a_stack("--force")
    assert (tmp_path / "shared.toml").read_text() == "mine"


def test_a_file_that_appears_during_the_questions_stays(init, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: put("samconfig.toml") or "")
    assert init.for_a_stack(typing=[]).code == 1
    assert init.files == {"samconfig.toml": "mine", "template.yaml": ""}
    assert not Path("config").exists()


@pytest.mark.parametrize("trouble", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_trouble_with_the_second_file_puts_both_back(init, monkeypatch, trouble):
    put("config/fleetmend.yaml")
    put("samconfig.toml")
    before, opening = init.files, Path.open

    def failing(path, mode="r", *arguments, **options):
        if path.name == "samconfig.toml" and mode == "x":
            raise trouble
        return opening(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", failing)
    assert init.for_a_stack("--force").code != 0
    assert init.files == before


def test_without_aws_a_samconfig_is_left_alone_and_warned_of(init):
    put("samconfig.toml")
    assert "do not deploy it" in init.for_a_stack("--no-aws", "--json").report["notes"][-1]
    assert init.files["samconfig.toml"] == "mine"


@pytest.mark.parametrize("flags", [[], ["--clusters=etcd"], ["--clusters=salt"], [EVERY_SYSTEM, *EVERY_OPTION]])
def test_the_template_takes_the_parameters(init, flags):
    init.for_a_stack(*flags)
    assert Template(init.parameters).refusals() == []


@pytest.mark.parametrize("clusters", ["--clusters=consul", "--clusters=salt", EVERY_SYSTEM])
def test_the_config_shows_how_to_trust_each_fix_that_is_deployed(init, clusters):
    init.for_a_stack(clusters)
    assert init.config.fixes == {}
    trusted = read_config(re.sub(r"(?m)^# (?=fixes:|  )", "", init.files["config/fleetmend.yaml"]), {}).fixes
    deployed = set(Template(init.parameters).outputs["Fixes"].split()[1:]) - {"ledger", "nomad-drain", "nomad-roll"}
    assert {fix: settings.mode for fix, settings in trusted.items()} == dict.fromkeys(deployed, "apply")


def test_the_sample_samconfig_is_what_init_writes(init):
    network = "--network=subnet-0123456789abcdef0 subnet-0123456789abcdef1 sg-0123456789abcdef0"
    init.for_a_stack("--region=us-east-1", EVERY_SYSTEM, network, "--email=ops@example.com")
    assert init.files["samconfig.toml"] == (ROOT / "samplecfg/samconfig.toml").read_text()


def test_a_file_where_the_folder_belongs_is_named(init):
    Path("config").touch()
    assert "because config is in the way" in " ".join(init.for_a_stack().err.split())

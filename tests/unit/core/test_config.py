import json
import re
from datetime import datetime

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fleetmend.core.config_source import read_config
from fleetmend.core.errors import UsageError
from fleetmend.core.window import opens
from fleetmend.systems.aws import Aws
from fleetmend.systems.references import References
from lab import ROOT

SAMPLE = (ROOT / "samplecfg/fleetmend.yaml").read_text()


def test_the_defaults():
    config = read_config("", {})
    assert config.grace == 600
    assert config.limits.count == 5
    assert config.limits.share == 0.2
    assert config.limits.window == 3600


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + SAMPLE.encode(),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.encode("utf-16"),
        f"---\n{SAMPLE.rstrip()}".encode(),
        SAMPLE.replace("grace: 10m", "grace: 600").encode(),
        SAMPLE.replace("grace: 10m", "grace: 10 min").replace("20%", "0.2").encode(),
        SAMPLE.replace("https://consul.internal:8501", "consul.internal").encode(),
        SAMPLE.replace(":4646", ":4646/").encode(),
    ],
    ids=range(8),
)
def test_the_sample_reads_the_same_however_it_is_saved(tmp_path, saved):
    (tmp_path / "f.yaml").write_bytes(saved)
    assert read_config(References(Aws()).file(str(tmp_path / "f.yaml"), "config"), {}) == read_config(SAMPLE, {})


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("grase: 1m", "unknown key 'grase'; did you mean 'grace'?"),
        ("consul: [{address: a, tokn: hunter2}]", "consul[0]: unknown key 'tokn'; did you mean 'token'?"),
        ("consul: [{name: a}]", "consul[0].address: Field required"),
        ("consul: {address: a}", "consul: expected a list"),
        ("consul: [{address: 'ftp://a'}]", "consul[0].address"),
        ("consul: [{address: 'https://me:hunter2@a'}]", "no credentials"),
        ("consul: [{address: a}, {address: b}]", "same name"),
        ("consul: [{name: a, address: a}, {name: b, address: a}]", "same address"),
        ("nomad: [{address: a, client_key: hunter2}]", "client_cert and client_key go together"),
        ("fixes: {ledger: {limit: {}}}", "fixes.ledger: unknown key 'limit'; did you mean 'limits'?"),
        ("grace: soon", "grace: expected a duration"),
        ("grace: -5", "grace: expected a duration"),
        ("grace: 010", "line 1"),
        ("grace: 1:30", "line 1"),
        ("grace: !!bool hunter2", "line 1 is not valid YAML: its value is no valid bool"),
        ("grace: 1m\nretention: !!timestamp hunter2", "line 2 is not valid YAML: its value is no valid timestamp"),
        ("grace: !!int ''", "no valid int"),
        ("grace: !!float hunter2", "no valid float"),
        ("grace: 2026-02-31", "no valid timestamp"),
        ("grace: " + "9" * 5000, "no valid int"),
        ("limits: {share: 20}", "limits.share"),
        ("limits: {count: yes}", "limits.count"),
        ("accounts: [{regions: [useast1]}]", "accounts[0].regions[0]"),
        ("grace: 1m\ngrace: 2m", "line 2 repeats the key 'grace'"),
        ("consul:\n\t- token: hunter2", "line 2 is not valid YAML: a tab"),
        ("consul: [{token: 'hunter2}]", "not valid YAML"),
        ("grace:\xa01m\nretention: 9d", "a no-break space"),
        ("```yaml\ngrace: 1m\n```", "a Markdown fence"),
        ("", "is empty"),
        ("- a", "expected keys and values"),
        ("a: &a [*a]", "more than 50000 values"),
        ("[" * 5000, "nesting"),
        ("- " * 5000, "nesting"),
        ("#" * 300_000, "larger than 256 KiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_config_names_its_cause_and_changes_nothing(cli, tmp_path, text, named):
    (tmp_path / "f.yaml").write_text(text)
    ran = cli.text("apply", "--config", tmp_path / "f.yaml")
    assert ran.code == 2
    assert not cli.state.exists()
    assert named in ran.err
    assert "hunter2" not in ran.err


@given(st.text("grace:limts[]{}-,&*!%'\" \n\t0123456789.", max_size=40))
def test_any_text_is_a_config_or_a_usage_error(text):
    try:
        assert read_config(text, {}).grace >= 0
    except UsageError as error:
        assert str(error).startswith("config: ")


def test_a_token_from_the_environment_never_goes_to_a_cluster_from_the_file():
    environ = {"CONSUL_HTTP_ADDR": "a", "CONSUL_HTTP_TOKEN": "t", "NOMAD_ADDR": "https://n:1", "NOMAD_TOKEN": "u"}
    config = read_config("consul: [{address: b}]", environ)
    assert config.consul[0].address == "http://b:8500"
    assert config.consul[0].token is None
    assert config.nomad[0].address == "https://n:1"
    assert config.nomad[0].token.get_secret_value() == "u"


def test_the_schema_is_current_and_agrees_with_every_config_in_the_docs(cli):
    schema = json.loads((ROOT / "samplecfg/fleetmend.schema.json").read_text())
    assert cli("schema").report == schema, "run: fleetmend schema > samplecfg/fleetmend.schema.json"
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    for text in (
        SAMPLE,
        "consul: [{address: a, kubernetes: {eks: b}}]",
        *re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL),
    ):
        assert read_config(text, {}) != read_config("", {})
        jsonschema.validate(yaml.safe_load(text), schema)
    for wrong in ({"grase": 1}, {"accounts": [{"regions": ["useast1"]}]}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, schema)


@pytest.mark.parametrize("field", [{"unit": "a;b"}, {"puppet": "/a b"}, {"acm": "$(id)"}, {"window": "soon"}])
def test_text_that_a_shell_would_read_is_refused(cli, field):
    ran = cli.text("apply", etcd=[{"files": {"cert": "/c", "key": "/k", "ca": "/a"}} | field])
    assert ran.code == 2
    assert f"etcd[0].{next(iter(field))}" in ran.err


@pytest.mark.parametrize(
    ("window", "now", "start"),
    [
        ("02:00-04:00", "2026-01-31T03:00Z", "2026-01-31T03:00Z"),
        ("02:00-04:00", "2026-01-31T04:00Z", "2026-02-01T02:00Z"),
        ("Mon-Fri 22:00-01:00", "2026-01-31T00:30Z", "2026-01-31T00:30Z"),
        ("Mon-Fri 22:00-01:00", "2026-01-31T22:30Z", "2026-02-02T22:00Z"),
        ("Saturday, Sunday 2:00 - 4:00 Europe/Berlin", "2026-07-01T00:00Z", "2026-07-04T00:00Z"),
    ],
)
def test_when_a_window_opens(window, now, start):
    assert opens(window, datetime.fromisoformat(now).timestamp()) == datetime.fromisoformat(start).timestamp()


def test_limits_for_a_fix_that_does_not_exist_are_refused(cli):
    ran = cli.text("plan", fixes={"consul-zombie": {"limits": {"count": 50}}})
    assert ran.code == 2
    assert "fixes: unknown fix 'consul-zombie'; did you mean 'consul-zombies'?" in ran.err

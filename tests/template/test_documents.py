"""The SSM documents hold the package's scripts, fit AWS's limits, and let no parameter become code."""

import json
import re
import string
import subprocess

import pytest

from fleetmend.core.remote import HostScript
from lab import LabError
from lab.aws import documents
from lab.aws.template import Template, transformed


@pytest.fixture(scope="module")
def contents():
    found = Template({"Etcd": "true", "Salt": "true"}).of_type("AWS::SSM::Document")
    return {name: document["Content"] for name, document in found.items()}


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Makes a host script of the given text."""
    package = tmp_path / tmp_path.name
    package.mkdir()
    (package / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)

    def make(text):
        (package / "on_host.sh").write_text(text)
        return HostScript(name="test", package=package.name, shell="on_host.sh")

    return make


def test_every_document_has_a_script_file(contents):
    assert contents.keys() == documents.SCRIPTS.keys()


@pytest.mark.parametrize("name", documents.SCRIPTS)
def test_a_document_runs_what_its_files_say(contents, name):
    (step,) = contents[name]["mainSteps"]
    expected = documents.command(documents.SCRIPTS[name], contents[name]["parameters"])
    assert step["inputs"]["runCommand"] == [expected], "run `make documents`"


def test_the_generator_undoes_an_edit_of_a_script_and_keeps_any_other():
    template = documents.generated(documents.TEMPLATE.read_text()) + "# A remark.\n"
    edited = template.replace("set -eu\n", "set -e\n")
    assert edited != template
    assert documents.generated(edited) == template


def test_the_generator_refuses_a_script_with_a_placeholder_of_its_own(script):
    with pytest.raises(LabError, match="two opening braces"):
        documents.command(script("echo {{Unit}}"), ["Unit"])


def test_a_value_reaches_a_script_as_text(script):
    value = "a b'; echo $(echo c) \"`echo d`\n"
    text = script('printf %s "$peer_urls"').text({"PeerUrls": value})
    assert subprocess.run(["sh"], input=text, capture_output=True, text=True).stdout == value


@pytest.mark.parametrize("name", documents.SCRIPTS)
def test_no_pattern_has_a_way_out_of_the_quotes_that_ssm_pastes_a_value_into(contents, name):
    for parameter, spec in contents[name]["parameters"].items():
        allowed = "".join(spec["allowedValues"]) if "allowedValues" in spec else spec["allowedPattern"]
        classes = re.findall(r"\[.*?\]", allowed)
        in_classes = {c for c in string.printable for pattern in classes if re.fullmatch(pattern, c)}
        outside = re.sub(r"\[.*?\]", "", allowed)
        assert not in_classes & set("'\n"), parameter
        assert not set(outside) & set("'.\\"), parameter
        assert "allowedValues" in spec or re.fullmatch(r"\^.*\$", allowed), parameter


@pytest.mark.parametrize("name", documents.SCRIPTS)
def test_a_document_fits_the_64_kb_of_ssm(contents, name):
    assert len(json.dumps(contents[name], indent=2)) < 64_000


def test_the_template_fits_the_megabyte_that_cloudformation_reads_from_s3():
    assert len(json.dumps(transformed(), indent=2)) < 1_000_000

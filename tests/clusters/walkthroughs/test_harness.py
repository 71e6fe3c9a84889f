"""A page that is wrong fails its test."""

import sys

import psutil
import pytest

from lab import ROOT
from lab.process import until
from tests.clusters.walkthroughs.page import Page

pytestmark = pytest.mark.no_cluster


def fenced(text, language="sh"):
    return f"```{language}\n{text}\n```\n"


@pytest.fixture
def page_of(tmp_path):
    return lambda *blocks, **substitutions: Page("\n".join(blocks), substitutions, scratch=tmp_path, venv=None)


def test_every_page_has_a_test():
    pages = {path.stem.replace("-", "_") for path in ROOT.glob("docs/walkthroughs/*.md")}
    tested = {path.stem.removeprefix("test_") for path in ROOT.glob("tests/clusters/walkthroughs/test_*.py")}
    assert pages <= tested


def test_blocks_share_their_variables_and_files(page_of):
    blocks = fenced("# a.yaml\nhost: HOST", "yaml"), fenced("file=a.yaml"), fenced('tail -1 "$file"')
    with page_of(*blocks, HOST="127.0.0.1") as page:
        page.write("a.yaml")
        page.run("file=")
        assert page.run("tail") == "host: 127.0.0.1\n"


def test_a_block_that_was_not_run_fails(page_of):
    with pytest.raises(AssertionError, match="not run:\nfalse"), page_of(fenced("true"), fenced("false")) as page:
        page.run("true")


def test_a_block_cannot_be_passed_over(page_of):
    with pytest.raises(AssertionError, match="does not have"), page_of(fenced("false"), fenced("true")) as page:
        page.run("true")


@pytest.mark.parametrize("failing", ["false", "false | cat"])
def test_a_block_ends_at_its_first_failure(page_of, failing):
    with pytest.raises(AssertionError, match="status 1"), page_of(fenced(f"{failing}\ntrue")) as page:
        page.run("false")


def test_the_page_goes_on_after_an_expected_failure(page_of):
    with page_of(fenced("(exit 3)\necho too far"), fenced("echo next")) as page:
        assert page.run("exit", status=3) == ""
        assert page.run("echo") == "next\n"


def test_output_that_the_page_shows_must_appear(page_of):
    blocks = fenced("echo 2 of 5 removed"), fenced("2 ... removed\n3 kept", "text")
    with pytest.raises(AssertionError, match="lacks it:\n3 kept"), page_of(*blocks) as page:
        page.run("echo")


def test_an_unused_substitution_fails(page_of):
    with pytest.raises(AssertionError, match="HOST"), page_of(fenced("true"), HOST="127.0.0.1") as page:
        page.run("true")


def test_what_was_started_ends_with_the_page(page_of):
    with page_of(fenced("sh -c 'echo $$; exec sleep 600'")) as page:
        process = psutil.Process(int(until(page.start("sleep").read_text, "its id")))
    until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE, "its end", 10)


def test_the_shell_has_no_aws_variable(page_of):
    with page_of(fenced("env")) as page:
        assert "AWS_" not in page.run("env")


def test_the_metadata_service_is_on_loopback(page_of):
    ask = "import botocore.session as s; print(s.Session().get_config_variable('ec2_metadata_service_endpoint'))"
    with page_of(fenced(f'{sys.executable} -c "{ask}"')) as page:
        assert page.run("botocore") == "http://127.0.0.1:1\n"

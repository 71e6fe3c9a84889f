"""Every test is in exactly one tier, and none can be dropped without a word."""

import ast
import os
import subprocess

import pytest

from fleetmend.fixes.registry import BUILT_IN
from lab.mutants.source import TESTS, trees
from tests.tiers import defined_tests

SETTINGS = """[pytest]
testpaths = tests
addopts = --disable-plugin-autoload -p tests.tiers --import-mode=importlib"""
PASSES = "def test_it(): pass"


@pytest.fixture
def suite(pytester):
    """Runs a small suite of its own, from the text of each file under tests/."""
    pytester.makeini(SETTINGS)

    def run(files, *options):
        pytester.makepyfile(**{f"tests/{name}": f"import pytest\n{text}" for name, text in files.items()})
        return pytester.runpytest_inprocess("-v", *options)

    return run


@pytest.mark.parametrize(
    ("tier", "ran", "said"),
    [
        ("not full", ["unit/test_a", "compat/test_b", "clusters/test_c"], "1 of the tests of `make test-full`"),
        ("full", ["clusters/test_d"], "3 of the tests of `make test`"),
    ],
)
def test_the_tiers_share_no_test_and_each_counts_what_it_leaves(suite, tier, ran, said):
    files = dict.fromkeys(("unit/test_a", "compat/test_b", "clusters/test_d"), PASSES)
    result = suite(files | {"clusters/test_c": f"@pytest.mark.quick('ledger')\n{PASSES}"}, "-m", tier)
    result.assert_outcomes(passed=len(ran), deselected=4 - len(ran))
    result.stdout.fnmatch_lines([*(f"tests/{name}.py::test_it PASSED*" for name in ran), f"Not run here: {said}."])


@pytest.mark.parametrize(
    "text",
    [
        f"@pytest.mark.skip\n{PASSES}",
        f"@pytest.mark.skipif(True, reason='no Consul')\n{PASSES}",
        "def test_it(): pytest.skip('no Consul')",
        "@pytest.mark.xfail\ndef test_it(): assert False",
        f"@pytest.mark.xfail\n{PASSES}",
        f"pytest.importorskip('no_such_module')\n{PASSES}",
    ],
    ids=["skip", "skipif", "skip in the body", "xfail", "xfail that passes", "a whole module"],
)
def test_a_skip_fails_the_run(suite, text):
    result = suite({"unit/test_a": text})
    assert result.ret != pytest.ExitCode.OK
    result.stdout.fnmatch_lines(["*No test may be skipped*"])


def test_a_module_that_keeps_the_cores_busy_runs_after_those_that_wait(suite):
    result = suite(dict.fromkeys(("clusters/test_a_etcd", "clusters/test_b"), PASSES))
    result.stdout.fnmatch_lines(["*test_b.py::test_it PASSED*", "*test_a_etcd.py::test_it PASSED*"])


def test_a_test_outside_the_folders_fails_the_run(suite):
    result = suite({"extra/test_a": PASSES})
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*tests/extra/test_a.py::test_it is in no tier*"])


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({"unit/checks": PASSES}, id="a file of another name"),
        pytest.param({"unit/checks": f"async {PASSES}"}, id="a coroutine"),
        pytest.param({"unit/build/test_b": PASSES}, id="a folder that pytest leaves out"),
        pytest.param({"unit/test_b": f"__test__ = False\n{PASSES}"}, id="a module that is turned off"),
        pytest.param({"unit/a/test_b": PASSES, "unit/a/conftest": "collect_ignore = ['test_b.py']"}, id="ignored"),
        pytest.param({"unit/test_b": f"class Checks:\n    {PASSES}"}, id="a class of another name"),
        pytest.param({"../lab/test_b": PASSES}, id="beside the code"),
    ],
)
def test_a_test_that_pytest_misses_fails_the_run(suite, files):
    result = suite({"unit/test_a": PASSES} | files)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*would never run: *.py::test_it"])


def test_one_file_can_be_run_alone(suite):
    suite(dict.fromkeys(("unit/test_a", "unit/test_b"), PASSES), "tests/unit/test_a.py").assert_outcomes(passed=1)


def test_an_imported_test_fails_the_run(suite):
    result = suite({"unit/test_a": "from tests.unit.project.test_tiers import test_one_file_can_be_run_alone"})
    result.stderr.fnmatch_lines(["*would run twice*"])


def test_each_fix_has_a_scenario_on_real_clusters_in_the_quick_tier():
    tests = [test for tree in trees(TESTS / "clusters").values() for test in defined_tests(tree)]
    calls = [
        node for test in tests for line in test.decorator_list for node in ast.walk(line) if type(node) is ast.Call
    ]
    marks = [call for call in calls if ast.unparse(call.func) == "pytest.mark.quick"]
    assert {fix.value for mark in marks for fix in mark.args} == {spec.name for spec in BUILT_IN}


@pytest.mark.parametrize("start", [subprocess.run, os.system], ids=["subprocess", "os.system"])
def test_a_unit_test_cannot_start_a_process(start):
    with pytest.raises(pytest.fail.Exception, match="starts no process"):
        start("true")

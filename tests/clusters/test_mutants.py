"""Each guard is taken out in turn, and its test must notice."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

from lab.mutants.guards import GUARDS, Guard
from lab.mutants.source import TESTS, file_of_test
from lab.mutants.trial import trial
from tests.tiers import WITHOUT_CLUSTERS

WHOLE_MODULE = "pytestmark = pytest.mark.no_cluster"

control = cache(trial)


def starts_no_cluster(guard):
    file = file_of_test(guard.test)
    return file.relative_to(TESTS).parts[0] in WITHOUT_CLUSTERS or WHOLE_MODULE in file.read_text().splitlines()


def with_and_without(guard):
    """Side by side, unless the test starts a cluster."""
    if not starts_no_cluster(guard):
        return control(guard.test), trial(guard.test, guard)
    with ThreadPoolExecutor() as pool:
        with_it = pool.submit(control, guard.test)
        without_it = trial(guard.test, guard)
    return with_it.result(), without_it


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.no_cluster] if starts_no_cluster(GUARDS[name]) else []) for name in GUARDS],
)
def test_a_guards_test_passes_with_it_and_fails_without_it(name):
    with_it, without_it = with_and_without(GUARDS[name])
    assert with_it.outcome == "passed", f"the control did not pass, so a failure would prove nothing:\n{with_it.log}"
    assert without_it.outcome == "failed", without_it.log


PAUSE = GUARDS["7: the pause"]


@pytest.mark.no_cluster
@pytest.mark.parametrize(
    ("guard", "outcome"),
    [
        pytest.param(PAUSE._replace(without=PAUSE.code), "passed", id="the same code is put back"),
        pytest.param(PAUSE._replace(test="test_proof_is_not_capped"), "passed", id="the test watches another guard"),
        pytest.param(PAUSE._replace(test=f"{PAUSE.test}[none]"), "broken", id="no such case"),
        pytest.param(Guard("FORMAT = 1", "FORMAT = 1 / 0", PAUSE.test), "broken", id="the module cannot be imported"),
        pytest.param(Guard("FORMAT = 1", "FORMAT = 'x y'", PAUSE.test), "broken", id="a fixture fails"),
        pytest.param(PAUSE._replace(without="a_name_that_is_gone"), "broken", id="the engine catches a crash"),
        pytest.param(GUARDS["5: a leader"]._replace(without="quorum.gone"), "broken", id="a crash reaches the test"),
        pytest.param(GUARDS["last look: an agent"]._replace(test=PAUSE.test), "broken", id="the module is not used"),
    ],
)
def test_only_a_failure_of_the_test_itself_counts_as_noticing(guard, outcome):
    tried = trial(guard.test, guard)
    assert tried.outcome == outcome, tried.log

"""The one function that judges."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetmend.core.testimony import alive, gone, unheard, unknown, weigh

PROOF, WEAK, SOON = gone("proof"), gone("weak", weak=True), gone("look again", provisional=True)
WORDS = [PROOF, WEAK, SOON, alive("runs"), alive("for now", provisional=True), unknown("who knows"), unheard("timeout")]


@pytest.mark.parametrize(
    ("heard", "kind"),
    [
        ([], "keep"),
        ([unknown("")], "keep"),
        ([unknown(""), WEAK], "weak"),
        ([WEAK, PROOF], "proven"),
        ([SOON, PROOF], "proven"),
        ([SOON, WEAK], "wait"),
        ([PROOF, alive("")], "keep"),
        ([PROOF, unheard("")], "keep"),
        ([PROOF, alive("", provisional=True)], "wait"),
        ([PROOF, alive("", provisional=True), unheard("")], "keep"),
    ],
)
def test_weighing(heard, kind):
    assert weigh(heard).kind == kind


@given(st.lists(st.sampled_from(WORDS), max_size=5), st.sampled_from(WORDS))
def test_a_witness_that_fails_never_adds_a_removal_whatever_it_would_have_said(others, its_word):
    assert weigh([*others, unheard("timeout")]).removes <= weigh([*others, its_word]).removes

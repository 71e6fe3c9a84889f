"""Counts, lists and lengths of time."""

import pytest

from fleetmend.core.wording import counted, listed, span


@pytest.mark.parametrize(("number", "text"), [(0, "0 hosts"), (1, "1 host"), (2, "2 hosts")])
def test_a_count(number, text):
    assert counted(number, "host") == text


@pytest.mark.parametrize(("number", "text"), [(1, "1 entry is"), (2, "2 entries are")])
def test_a_count_with_its_verb(number, text):
    assert counted(number, "entry is", "entries are") == text


@pytest.mark.parametrize(
    ("names", "text"), [("", ""), ("a", "a"), ("ab", "a and b"), ("abc", "a, b and c"), ("abcde", "a, b, c and 2 more")]
)
def test_a_list(names, text):
    assert listed(names, most=3) == text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 seconds"), (1, "1 second"), (3600.0, "1 hour"), (5400, "90 minutes"), (172800, "2 days")],
)
def test_a_length_of_time(seconds, text):
    assert span(seconds) == text

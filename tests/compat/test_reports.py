"""Every field, status and exit status that a program could read is still there."""

from tests.compat import released
from tests.compat.compare import losses
from tests.compat.reports import reports


def test_the_reports_of_the_command_and_of_a_stack(own_lab, cli):
    assert losses(released("reports"), reports(own_lab, cli), any_order=True) == []

import pytest

from tests.compat import RELEASE

ADVICE = f"""This test holds the code to what {RELEASE} released, so a failure means that its users would break.
Make the released form work again. Never edit a fixture. See "The release's promises" in docs/testing.md."""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections.append(("A promise of the release", ADVICE))
    return report

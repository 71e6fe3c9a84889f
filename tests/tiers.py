"""A pytest plugin that puts each test in exactly one tier, and lets none be skipped.

A test in `clusters` is in the full tier unless it is marked `quick`. Every other test is in the quick tier.
"""

import pytest

FOLDERS = ("unit", "simulation", "template", "compat", "clusters")
"""In the order in which they run: the fastest answers come first."""
NO_SKIPS = "No test may be skipped or expected to fail. Mend it, or let it fail with its cause"


def pytest_configure(config):
    config.addinivalue_line("markers", "quick(*fixes): a scenario of these fixes on real clusters, in the quick tier")
    config.addinivalue_line("markers", "full: in the full tier. tests/tiers.py sets this; a test never does")


def _folder(item):
    parts = item.path.relative_to(item.config.rootpath).parts
    if parts[0] != "tests" or parts[1] not in FOLDERS:
        raise pytest.UsageError(f"{item.nodeid} is in no tier. Move it to one of tests/{{{','.join(FOLDERS)}}}.")
    return parts[1]


def pytest_itemcollected(item):
    if item.get_closest_marker("full"):
        raise pytest.UsageError(f"{item.nodeid} marks itself `full`. Its folder decides that.")
    if _folder(item) == "clusters" and not item.get_closest_marker("quick"):
        item.add_marker("full")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The sort is stable, so the order within a folder stays shuffled."""
    items.sort(key=lambda item: FOLDERS.index(_folder(item)))


def _fail_if_skipped(report):
    if report.skipped or hasattr(report, "wasxfail"):
        reason = vars(report).pop("wasxfail", None) or report.longrepr
        report.outcome, report.longrepr = "failed", f"{NO_SKIPS}: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def pytest_terminal_summary(terminalreporter):
    left_out = terminalreporter.stats.get("deselected", [])
    full = sum(1 for item in left_out if item.get_closest_marker("full"))
    for count, command in ((len(left_out) - full, "make test"), (full, "make test-full")):
        if count:
            terminalreporter.write_line(f"Not run here: {count} of the tests of `{command}`.")

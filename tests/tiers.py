"""A pytest plugin that puts each test in exactly one tier, and lets none be skipped or missed.

A test in `clusters` is in the full tier unless it is marked `quick`. Every other test is in the quick tier.
"""

import ast

import pytest

FOLDERS = ("unit", "simulation", "template", "compat", "clusters")
"""In the order in which they run: the fastest answers come first."""
WITHOUT_CLUSTERS = ("unit", "simulation", "template")
BUSY = ("*etcd*", "*salt*", "*_operating.py", "*_packaging.py", "*_replacing_hosts.py", "*_roles.py", "test_serve*")
"""These modules keep the cores busy, where the others mostly wait. They run last, when .ci/run's other lane is over."""
CODE = ("benchmarks", "functions", "lab", "layers")
"""Where a test could be put by mistake."""
NO_SKIPS = "No test may be skipped or expected to fail. Mend it, or let it fail with its cause"


def pytest_configure(config):
    config.addinivalue_line("markers", "quick(*fixes): in the quick tier; the fixes are those that it is a scenario of")
    config.addinivalue_line("markers", "full: in the full tier. tests/tiers.py sets this; a test never does")
    config.addinivalue_line("markers", "no_cluster: it starts none, so .ci/run may run it beside a test that does")


def _folder(item):
    parts = item.path.relative_to(item.config.rootpath).parts
    if parts[0] != "tests" or parts[1] not in FOLDERS:
        raise pytest.UsageError(f"{item.nodeid} is in no tier. Move it to one of tests/{{{','.join(FOLDERS)}}}.")
    return parts[1]


def _place(item):
    is_busy = _folder(item) == "clusters" and any(map(item.path.match, BUSY))
    return FOLDERS.index(_folder(item)), is_busy


def pytest_itemcollected(item):
    if item.get_closest_marker("full"):
        raise pytest.UsageError(f"{item.nodeid} marks itself `full`. Its folder decides that.")
    if item.function.__module__ != item.module.__name__:
        raise pytest.UsageError(f"{item.nodeid} is imported from another module, so it would run twice.")
    if _folder(item) == "clusters" and not item.get_closest_marker("quick"):
        item.add_marker("full")
    if _folder(item) in WITHOUT_CLUSTERS:
        item.add_marker("no_cluster")


def defined_tests(tree):
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    return [function for function in functions if function.name.startswith("test")]


def _written(root):
    """The file and the name of each test in the source."""
    misplaced = [path for folder in CODE for path in (root / folder).rglob("test_*.py")]
    for path in (*(root / "tests").rglob("*.py"), *misplaced):
        for test in defined_tests(ast.parse(path.read_text(), path)):
            yield path, test.name


def _refuse_missed_tests(root, items):
    collected = {(item.path, item.originalname) for item in items}
    missed = [f"{path.relative_to(root)}::{name}" for path, name in _written(root) if (path, name) not in collected]
    if missed:
        raise pytest.UsageError(f"pytest does not find these tests, so they would never run: {', '.join(missed)}")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(session, config, items):
    everything_is_asked_for = config.args_source != pytest.Config.ArgsSource.ARGS and not config.getoption("lf", False)
    if everything_is_asked_for and not session.testsfailed:
        _refuse_missed_tests(config.rootpath, items)
    yield
    # The sort is stable, so the order within a folder stays shuffled.
    items.sort(key=_place)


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

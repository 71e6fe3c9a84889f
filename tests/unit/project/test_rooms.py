"""What the package's layout promises, beyond the direction of imports that `make lint` checks."""

import ast
import re

from fleetmend.fixes.registry import BUILT_IN
from lab.mutants.source import PACKAGE, trees

SHARED = ("app", "aws", "cli", "core", "store", "systems", "fixes/shared")


def texts(*rooms):
    """Each string in these rooms, docstrings too, with its file."""
    for path, tree in trees(PACKAGE).items():
        file = path.relative_to(PACKAGE).as_posix()
        if file.startswith(rooms):
            strings = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and type(node.value) is str)
            yield from ((file, node.value) for node in strings)


def test_no_shared_module_names_a_fix():
    # The ledger is also a part of the core, so only the bare word would name the fix.
    names = re.compile("|".join(spec.name if "-" in spec.name else f"^{spec.name}$" for spec in BUILT_IN))
    assert {(file, found[0]) for file, text in texts(*SHARED) if (found := names.search(text))} == set()


def test_each_variable_is_named_in_the_settings_alone():
    named = {(file, text) for file, text in texts("") if re.fullmatch(r"FLEETMEND_[A-Z_]+", text)}
    handed_to_a_script = ("systems/remote/local.py", "FLEETMEND_HOME")
    assert {file for file, _ in named - {handed_to_a_script}} == {"core/settings.py"}


def test_each_fix_is_one_folder_with_its_spec():
    folders = {path.parent for path in PACKAGE.glob("fixes/**/spec.py")}
    assert folders == {PACKAGE.parent.joinpath(*spec.module.split(".")).parent for spec in BUILT_IN}

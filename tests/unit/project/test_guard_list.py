"""The list of guards fits the code. Taking them out is left to the full tier."""

import pytest

from lab import LabError
from lab.mutants.guards import GUARDS, Guard
from lab.mutants.source import compiled_without, file_of_guard, file_of_test

ALIVE = Guard(code="status == 'alive'", without="False", test="")


@pytest.mark.parametrize("name", GUARDS)
def test_each_guard_and_its_test_are_found(name):
    guard = GUARDS[name]
    assert compiled_without(guard, file_of_guard(guard))
    assert file_of_test(guard.test).name.startswith("test_")


def test_a_guard_is_taken_out_after_a_move_and_a_new_layout(tmp_path):
    moved = tmp_path / "another/room.py"
    moved.parent.mkdir()
    moved.write_text('class Rule:\n    def keeps(status):\n        return (\n status  # Why.\n == "alive")\n')
    module = {}
    exec(compiled_without(ALIVE, file_of_guard(ALIVE, tmp_path)), module)
    assert module["Rule"].keeps("alive") is False


@pytest.mark.parametrize(
    ("text", "places"),
    [("# status == 'alive'", "nowhere"), ("a = status == 'alive'\nb = status == 'alive'", "rule.py, rule.py")],
)
def test_a_guard_that_is_gone_or_ambiguous_is_an_error(tmp_path, text, places):
    (tmp_path / "rule.py").write_text(text)
    with pytest.raises(LabError, match=f"is in: {places}"):
        file_of_guard(ALIVE, tmp_path)

"""One guard of the product, and the test that watches it."""

from typing import NamedTuple


class Guard(NamedTuple):
    """Neither the code nor the test is named by its file, so both may move."""

    code: str
    """One expression or statement that the package has exactly once. Its layout does not count."""
    without: str
    """What takes its place."""
    test: str
    """A test's name, with its parameters in brackets to pick one case."""
    within: str = ""
    """The function or class that holds the code, where others have the same code."""

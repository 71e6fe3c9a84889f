"""No message says "1 hosts": a count that can be 1 gets its noun from `counted`."""

import ast
import re
from itertools import pairwise

from lab.mutants.source import PACKAGE, trees

A_COUNT = re.compile(r"(len|sum)\(.*|.*\b(count|total|number|replaced|dropped|targets|size)('\])?")
A_PLURAL = re.compile(r" (?:(?!(?:of|with|in|on|at|and|more)\b)[a-z]+ ){0,2}(?!(?:is|was|has|as|its|this)\b)[\w-]+s\b")


def fixed_plurals(tree):
    for text in (node for node in ast.walk(tree) if isinstance(node, ast.JoinedStr)):
        for value, words in pairwise(text.values):
            is_a_count = isinstance(value, ast.FormattedValue) and A_COUNT.fullmatch(ast.unparse(value.value))
            if is_a_count and isinstance(words, ast.Constant) and A_PLURAL.match(words.value):
                yield ast.unparse(text)


def test_no_count_has_a_fixed_plural():
    assert [(path.name, text) for path, tree in trees(PACKAGE).items() for text in fixed_plurals(tree)] == []


def test_a_fixed_plural_is_found():
    assert len(list(fixed_plurals(ast.parse("""f"{len(keys)} accepted keys", f"{state.replaced} instances" """)))) == 2

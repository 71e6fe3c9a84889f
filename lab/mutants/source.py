"""Finds a guard's code and a test wherever they are, by their syntax trees."""

import ast
from collections import defaultdict
from functools import cache

from lab import ROOT, LabError

PACKAGE = ROOT / "layers/core/fleetmend"
TESTS = ROOT / "tests"

_shape = cache(ast.dump)


@cache
def trees(folder):
    return {path: ast.parse(path.read_text(), path) for path in sorted(folder.rglob("*.py"))}


def _parsed(code):
    (statement,) = ast.parse(code).body
    return statement.value if isinstance(statement, ast.Expr) else statement


@cache
def _nodes_by_type(tree):
    nodes = defaultdict(list)
    for node in ast.walk(tree):
        nodes[type(node)].append(node)
    return nodes


def _definitions(tree, name):
    nodes = _nodes_by_type(tree)
    return [node for node in nodes[ast.FunctionDef] + nodes[ast.ClassDef] if node.name == name]


def _occurrences(tree, guard):
    wanted = _parsed(guard.code)
    scopes = _definitions(tree, guard.within) if guard.within else [tree]
    alike = (node for scope in scopes for node in _nodes_by_type(scope)[type(wanted)])
    shape = _shape(wanted)
    return [node for node in alike if _shape(node) == shape]


def _only(paths, what, remedy):
    if len(paths) != 1:
        places = ", ".join(path.name for path in paths) or "nowhere"
        raise LabError(f"{what} must be in exactly one place, and is in: {places}. {remedy}")
    return paths[0]


def file_of_guard(guard, package=PACKAGE):
    paths = [path for path, tree in trees(package).items() for _ in _occurrences(tree, guard)]
    return _only(paths, f"`{guard.code}`", "Correct `code` or `within` in lab/mutants.")


def file_of_test(test, tests=TESTS):
    name = test.partition("[")[0]
    paths = [path for path, tree in trees(tests).items() for _ in _definitions(tree, name)]
    return _only(paths, name, "Correct `test` in lab/mutants.")


def compiled_without(guard, path):
    tree = ast.parse(path.read_text(), path)
    (target,) = _occurrences(tree, guard)

    class Replace(ast.NodeTransformer):
        def visit(self, node):
            if node is not target:
                return self.generic_visit(node)
            return ast.increment_lineno(_parsed(guard.without), node.lineno - 1)

    return compile(Replace().visit(tree), path, "exec")

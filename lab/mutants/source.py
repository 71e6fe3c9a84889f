"""Finds a guard's code and a test wherever they are, by their syntax trees."""

import ast
from functools import cache

from lab import ROOT, LabError

PACKAGE = ROOT / "layers/core/fleetmend"
TESTS = ROOT / "tests"


@cache
def trees(folder):
    return {path: ast.parse(path.read_text(), path) for path in sorted(folder.rglob("*.py"))}


def _parsed(code):
    (statement,) = ast.parse(code).body
    return statement.value if isinstance(statement, ast.Expr) else statement


@cache
def _nodes(tree):
    return list(ast.walk(tree))


def _definitions(tree, name):
    definitions = (node for node in _nodes(tree) if type(node) in (ast.FunctionDef, ast.ClassDef))
    return [node for node in definitions if node.name == name]


def _occurrences(tree, guard):
    wanted = _parsed(guard.code)
    scopes = _definitions(tree, guard.within) if guard.within else [tree]
    alike = (node for scope in scopes for node in _nodes(scope) if type(node) is type(wanted))
    shape = ast.dump(wanted)
    return [node for node in alike if ast.dump(node) == shape]


def _only(paths, what, remedy):
    if len(paths) != 1:
        places = ", ".join(path.name for path in paths) or "nowhere"
        raise LabError(f"{what} must be in exactly one place, and is in: {places}. {remedy}")
    return paths[0]


def file_of_guard(guard, package=PACKAGE):
    paths = [path for path, tree in trees(package).items() for _ in _occurrences(tree, guard)]
    return _only(paths, f"`{guard.code}`", "Correct `code` or `within` in lab/mutants/guards.py.")


def file_of_test(test, tests=TESTS):
    name = test.partition("[")[0]
    paths = [path for path, tree in trees(tests).items() for _ in _definitions(tree, name)]
    return _only(paths, name, "Correct `test` in lab/mutants/guards.py.")


def compiled_without(guard, path):
    tree = ast.parse(path.read_text(), path)
    (target,) = _occurrences(tree, guard)

    class Replace(ast.NodeTransformer):
        def visit(self, node):
            if node is not target:
                return self.generic_visit(node)
            return ast.increment_lineno(_parsed(guard.without), node.lineno - 1)

    return compile(Replace().visit(tree), path, "exec")

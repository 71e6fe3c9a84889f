"""Finds each call in the package that changes something outside fleetmend's own store, by its syntax.

A write is an HTTP method other than GET, an AWS operation that is no read, or a script or program that is run. A
function in `systems/` that makes one is an adapter's write, and so is one that calls it. What is found are the places
outside `systems/` that make a write, call an adapter's, or borrow a function that writes from another folder.
`python -m lab.writes` prints them.
"""

import ast
from functools import cache
from pathlib import Path
from typing import NamedTuple

import botocore.session
from botocore import xform_name

from lab.mutants.source import PACKAGE, trees

HTTP_WRITES = ("put", "post", "delete", "patch")
AWS_READS = ("describe_", "get_", "list_", "assume_role", "simulate_principal_policy", "test_event_pattern")
PLUMBING = {
    "allows": "Consul and Vault take this question by POST",
    "_log_in": "gets a token from Vault",
    "_plugin": "runs the kubeconfig's own sign-in program",
    "run": "a transport; each use of one is a write of its own",
    "_send": "SSM's part of that",
    "_ssh": "SSH's part of that",
    "_find_etcd": "seats.sh writes nothing for `locate`",
    "_read_seats": "nor for `read`",
    "why_changes_would_fail": "a `read` too",
}
"""Functions in `systems/` that only look like a write."""


class Write(NamedTuple):
    call: str
    """A function, an AWS operation, `script`, or an HTTP method and the fixed parts of its path."""
    place: str
    """`FILE:FUNCTION`, with the file's path in the package."""


class Function(NamedTuple):
    path: str
    node: ast.FunctionDef
    from_fixes: dict
    """What its file imports from `fixes`, with the full dotted names. What is called on one is no adapter's."""

    @property
    def place(self):
        return f"{self.path}:{self.node.name}"

    @property
    def dotted_name(self):
        return f"fleetmend.{self.path.removesuffix('.py').replace('/', '.')}.{self.node.name}"

    @property
    def in_an_adapter(self):
        return self.path.startswith("systems/")

    @property
    def calls(self):
        return [node for node in ast.walk(self.node) if isinstance(node, ast.Call)]


def writes(package=PACKAGE):
    functions = list(_functions(package))
    operations = _aws_writes(frozenset(text for function in functions for text in _services(function)))
    adapters = [function for function in functions if function.in_an_adapter and function.node.name not in PLUMBING]
    writing = [function for function in adapters if any(_direct_writes(function, operations))]
    writing = _with_their_callers(writing, among=adapters, calls=_uses)
    others = [function for function in functions if not function.in_an_adapter]
    found = {
        Write(call, function.place)
        for function in others
        for call in (*_direct_writes(function, operations), *_uses(function, writing))
    }
    return found | _borrowed(others, {write.place for write in found})


def _with_their_callers(found, *, among, calls):
    """Adds each function that reaches one of those `found`, by however many calls."""
    while callers := [function for function in among if function not in found and any(calls(function, found))]:
        found = found + callers
    return found


def _borrowed(functions, places):
    """Calls of another folder's function that leads to a write. The guards of that folder's `apply` are not run."""
    writing = [function for function in functions if function.place in places]
    writing = _with_their_callers(writing, among=functions, calls=_called)
    return {
        Write(helper.node.name, function.place)
        for function in functions
        for helper in _called(function, writing)
        if Path(helper.path).parent != Path(function.path).parent
    }


def _called(function, candidates):
    """Those that it names: as they are imported, or by a name of its own file."""
    own, imported = set(), set()
    for node in ast.walk(function.node):
        if isinstance(node, ast.Name):
            own.add(node.id)
            imported.add(function.from_fixes.get(node.id))
        elif isinstance(node, ast.Attribute):
            own.add(node.attr)
            imported.add(f"{function.from_fixes.get(_name(node.value))}.{node.attr}")
    return [
        other
        for other in candidates
        if other.dotted_name in imported or (other.path == function.path and other.node.name in own)
    ]


def _functions(package):
    """Each function and method, with what is nested in it. A module's other statements count as one more."""
    for file, tree in trees(package).items():
        path = file.relative_to(package).as_posix()
        if path.startswith(("deprecated/", "store/")):
            continue
        members = [node for top in tree.body for node in (top.body if isinstance(top, ast.ClassDef) else [top])]
        from_fixes = {
            alias.asname or alias.name: f"{node.module}.{alias.name}"
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and "fleetmend.fixes" in node.module
            for alias in node.names
        }
        yield from (Function(path, node, from_fixes) for node in members if isinstance(node, ast.FunctionDef))
        rest = ast.parse("def module(): pass").body[0]
        rest.body = [node for node in members if not isinstance(node, ast.FunctionDef)]
        yield Function(path, rest, from_fixes)


def _name(node):
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _text(node):
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _services(function):
    calls = [call for call in function.calls if _name(call.func) in ("call", "pages", "client") and call.args]
    return {_text(call.args[0]) for call in calls} - {None}


@cache
def _aws_writes(services):
    session = botocore.session.get_session()
    models = [session.get_service_model(name) for name in services & set(session.get_available_services())]
    operations = {xform_name(operation) for model in models for operation in model.operation_names}
    return {operation for operation in operations if not operation.startswith(AWS_READS)}


def _direct_writes(function, operations):
    # An operation's name may go through a variable. One that is a plain word, such as `invoke`, counts only in a call.
    for node in ast.walk(function.node):
        word = _text(node) or (isinstance(node, ast.Attribute) and node.attr)
        is_a_socket_call = _name(getattr(node, "value", None)) == "socket"  # AWS has a `create_connection` too.
        if word in operations and "_" in word and not is_a_socket_call:
            yield word
    for call in function.calls:
        name, texts = _name(call.func), [(_text(argument) or "").lower() for argument in call.args]
        if name == "call" and texts[1:] and texts[1] in operations:
            yield texts[1]
        elif texts and texts[0] in HTTP_WRITES:
            yield f"{texts[0]} {_path(call.args[1:])}".strip()
        elif name in ("post", "patch") or (
            name in HTTP_WRITES and _name(getattr(call.func, "value", None)) in ("session", "requests")
        ):
            yield name
        elif _runs_a_script(call):
            yield "script"


def _path(arguments):
    pieces = [piece for node in arguments for piece in (node.values if isinstance(node, ast.JoinedStr) else [node])]
    return "/".join(text.strip("/") for text in map(_text, pieces) if text)


def _runs_a_script(call):
    if _name(call.func) == "_call" and call.args and _text(call.args[0]) == "ping":
        return True
    if any(keyword.arg == "Operation" for keyword in call.keywords):
        return True
    if not isinstance(call.func, ast.Attribute):
        return False
    with_parameters = len(call.args) == 2 and isinstance(call.args[1], ast.Dict)
    return _name(call.func.value) == "subprocess" or (call.func.attr == "run" and with_parameters)


def _uses(function, writing):
    """The adapters' writes that it calls or hands on. Of two functions with one name, the arguments tell which."""
    called = [(call.func, call) for call in function.calls]
    mapping = [call for call in function.calls if _name(call.func) in ("each", "map", "partial", "settle")]
    handed_on = [(call.args[0], None) for call in mapping if call.args]
    for node, call in called + handed_on:
        if _name(getattr(node, "value", None)) in function.from_fixes and isinstance(node.value, ast.Name):
            continue
        for write in writing:
            visible = write.path == function.path or not write.node.name.startswith("_")
            # A method is called on something, so a plain function of the same name is another.
            as_defined = isinstance(node, ast.Attribute) or not _is_a_method(write.node)
            if visible and as_defined and write.node.name == _name(node) and _fits(call, write.node):
                yield write.node.name


def _is_a_method(definition):
    return any(argument.arg == "self" for argument in definition.args.args)


def _fits(call, definition):
    if call is None or definition.args.vararg or any(isinstance(argument, ast.Starred) for argument in call.args):
        return True
    names = [argument.arg for argument in definition.args.args if argument.arg != "self"]
    given = len(call.args) + sum(keyword.arg in names for keyword in call.keywords)
    return len(names) - len(definition.args.defaults) <= given <= len(names)


if __name__ == "__main__":
    for write in sorted(writes(), key=lambda write: write.place):
        print(f"{write.place}: {write.call}")

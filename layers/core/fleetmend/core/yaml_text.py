"""Reads YAML, and refuses what it would misread in silence."""

import re
from typing import Any

import yaml

from fleetmend.core.errors import UsageError

MAX_VALUES = 50_000

_STRAY_TEXT_HINTS = {
    "\t": "a tab; indent with spaces",
    "\xa0": "a no-break space on it or just before it; retype the spaces",
    "```": "a Markdown fence; remove it",
}


class _Loader(yaml.SafeLoader):
    """Gives the line of a value that is not what its tag says, for which the library raises all kinds of errors."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError, OverflowError):
            problem = (
                f"its value is no valid {node.tag.rpartition(':')[2]}; correct it, or put it in quotes with no tag"
            )
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


def read_yaml(text: str, what: str) -> Any:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check(root, what)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        near = "\n".join(text.splitlines()[max(line - 2, 0) : line])
        problem = next(
            (hint for mark, hint in _STRAY_TEXT_HINTS.items() if mark in near), str(error.problem).split(" '")[0]
        )
        raise UsageError(f"{what}: line {line} is not valid YAML: {problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise UsageError(f"{what}: not valid YAML: a control character or deep nesting") from None


def _check(root: yaml.Node, what: str) -> None:
    """Refuse what YAML would misread in silence, and aliases that expand without end."""
    todo = [root]
    count = 0
    while todo:
        node = todo.pop()
        if isinstance(node, yaml.MappingNode):
            names = set()
            for key, value in node.value:
                name = key.value if isinstance(key, yaml.ScalarNode) else None
                if name in names:
                    raise UsageError(f"{what}: line {key.start_mark.line + 1} repeats the key {str(name)[:40]!r}")
                names.add(name)
                todo += (key, value)
        elif isinstance(node, yaml.SequenceNode):
            todo += node.value
        elif node.tag.endswith((":int", ":float")) and re.search(r"^[-+]?0\d|:", node.value):
            line = node.start_mark.line + 1
            raise UsageError(f"{what}: line {line}: YAML reads that number as octal or base 60; write it plainly")
        count += 1
        if count + len(todo) > MAX_VALUES:
            raise UsageError(f"{what}: more than {MAX_VALUES} values, with aliases expanded")

"""Wraps sentences to a width. A word or a command is never broken, even if it is wider."""

import re
import textwrap

from fleetmend.app.commands import any_command

WIDTH = 80
_GLUE = "\0"
"""Stands for a space inside a command. No printable text has it."""


def printable(value: object) -> str:
    """Text from a cluster can neither begin a line of its own nor steer a terminal."""
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def wrapped(text: str, width: int = WIDTH, *, indent: int = 0, hang: int = 0) -> list[str]:
    """Later lines are indented by `hang` more. A command after a colon has a line to itself, so it can be copied."""
    text = printable(text)
    lines: list[str] = []

    def add_sentences(part: str) -> None:
        glued = any_command().sub(lambda command: command[0].replace(" ", _GLUE), part.strip())
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        wrapper.subsequent_indent = " " * (indent + hang)
        wrapper.initial_indent = wrapper.subsequent_indent if lines else " " * indent
        lines.extend(line.replace(_GLUE, " ") for line in wrapper.wrap(glued))

    done = 0
    for command in any_command().finditer(text):
        ending = re.match(r"\.?$|[.;] |(?=\)$)", text[command.end() :])
        if ending and text.endswith(": ", 0, command.start()) and not command[0].startswith("`"):
            add_sentences(text[done : command.start()])
            lines.append(" " * (indent + hang + 2) + command[0])
            done = command.end() + ending.end()
    add_sentences(text[done:])
    return lines

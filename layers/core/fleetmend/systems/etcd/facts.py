"""What a host script prints: one fact to a line, a name and then its value."""

import json
from typing import Self

from fleetmend.core.model import Json
from fleetmend.core.remote import inflated


class Facts:
    """The lines of one command. A name may come several times."""

    def __init__(self, text: str) -> None:
        parts = (line.partition(" ") for line in text.splitlines())
        self._lines = [(name, value.strip()) for name, _, value in parts]

    @classmethod
    def unpacked(cls, output: str) -> Self:
        return cls(inflated(output).decode(errors="replace"))

    def in_order(self, name: str) -> list[str]:
        return [value for found, value in self._lines if found == name]

    def all(self, name: str) -> list[str]:
        """Without repeats."""
        return list(dict.fromkeys(self.in_order(name)))

    def has(self, name: str) -> bool:
        return bool(self.all(name))

    def text(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def json(self, name: str) -> Json:
        """Empty unless the value is a JSON object."""
        try:
            value = json.loads(self.text(name))
        except ValueError:
            return {}
        return value if isinstance(value, dict) else {}

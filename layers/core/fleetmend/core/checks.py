"""How a fix tells `fleetmend doctor` what to try."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from fleetmend.core.context import Context


class Finding(NamedTuple):
    """What one probe found."""

    status: Literal["ok", "warning", "failed"]
    detail: str = ""
    remedy: str = ""


class Examiner(Protocol):
    """The doctor, as a fix's checks see it."""

    context: Context

    def check(self, subject: str, name: str, probe: Callable[[], object]) -> bool:
        """Run the probe and report its `Finding`, or its error. False if it failed.

        A probe that returns no finding, and raises no error, has passed.
        """


@dataclass(frozen=True)
class Check:
    """A function `examine(doctor, needs)`, which changes nothing in a cluster.

    Fixes may share one. It then runs once, with the `needs` of all of them.
    """

    examine: str
    """As `module:function`, so that only the doctor imports it."""
    needs: tuple[str, ...] = ()

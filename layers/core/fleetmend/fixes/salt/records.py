"""Every record that salt-wake stores under a master's name. `names` carries them over when that name changes.

Nothing goes by an entry's name, except as part of a master's. Two records also name masters in their rows: an answer,
and `MASTERS`. Both say where that master is too, which a rename does not change.

The engine has records of its own under the name, such as the work, the cap and the audit record. They start afresh.
"""

from enum import StrEnum

from fleetmend.core.state import Cell, Sheet, Store

PREFIX = "salt-wake/"
"""What comes before a master's name in the ledger's space and in the keys of cells, also those of the engine."""


class Record(StrEnum):
    """How each record's space in the store begins. A new one belongs in one of the three groups below."""

    ANSWERS = "answers"
    LEDGER = "ledger"
    RESTARTS = "restarts"
    SILENCES = "silences"
    DENIALS = "denials"
    MASTERS = "masters"
    PINGS = "pings"
    PLACE = "place"
    TAKEN_OVER = "taken-over"


ABOUT_MINIONS = (Record.ANSWERS, Record.LEDGER, Record.RESTARTS, Record.SILENCES, Record.DENIALS)
"""Sheets with a row for each minion. Every master that accepts the minion takes its rows over."""
ABOUT_MASTERS = (Record.MASTERS,)
"""Cells. Only the master that had the name takes them over."""
NOT_CARRIED = (Record.PINGS, Record.PLACE, Record.TAKEN_OVER)
"""Pings count for one wake-up only. The other two are what `names` knows about the name itself."""


def sheet(store: Store, record: Record, master: str) -> Sheet:
    return Sheet(store, f"{record}/{PREFIX}{master}" if record is Record.LEDGER else f"{record}/{master}")


def cell(store: Store, record: Record, master: str) -> Cell:
    return Cell(store, record.value, PREFIX + master)


def pings_through(store: Store, master: str, *, other: str) -> Sheet:
    """The pings that the wake-up of `master` has sent through another one."""
    return sheet(store, Record.PINGS, f"{master}/{other}")

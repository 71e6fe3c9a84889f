"""What Vault's autopilot says of each peer. It is seconds late, and to it a sealed node looks like a dead one."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Json
from fleetmend.systems.vault.api import Api

STATE = "sys/storage/raft/autopilot/state"
SETTINGS = "sys/storage/raft/autopilot/configuration"
NOT_CAUGHT_UP = "has not caught up"
_UNITS = {"ns": 1e-9, "µs": 1e-6, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"(\d+(?:\.\d+)?)({'|'.join(_UNITS)})")


@dataclass(frozen=True, kw_only=True)
class Opinion:
    """As in `RaftPeer`."""

    life: str = ""
    doubt: str = ""
    presumed: bool = False


class Autopilot:
    """Its report at one moment, under the leader with this id."""

    def __init__(self, api: Api, leader: str) -> None:
        self._api = api
        try:
            state = api.call("get", STATE)
        except RemoteError as error:
            if error.status != 404:  # A new leader has no report yet.
                raise
            state = {}
        self._reports: Json = (state.get("servers") or {}) if state.get("leader") == leader else {}

    def opinion_of(self, server: Json) -> Opinion:
        """`server` is an entry of raft's configuration, which the report lags."""
        if server["leader"]:
            return Opinion(life="the leader")
        report = self._reports.get(server["node_id"])
        if report is None or report.get("address") != server["address"]:
            return Opinion(life="not judged by autopilot yet", doubt="has not been judged yet", presumed=True)
        if report.get("healthy"):
            return Opinion(life="healthy", doubt="" if server["voter"] else NOT_CAUGHT_UP)
        # A peer that lags is unhealthy too. And a new leader counts each silence from its own election.
        if seconds_in(report.get("last_contact"), otherwise=0) <= self._longest_silence:
            return Opinion(life="not yet missed by the leader", doubt=NOT_CAUGHT_UP, presumed=True)
        return Opinion(doubt="is not answering")

    @cached_property
    def _longest_silence(self) -> float:
        return seconds_in(self._api.call("get", SETTINGS).get("last_contact_threshold"), otherwise=math.inf)


def seconds_in(duration: object, *, otherwise: float) -> float:
    """Reads a duration as Go prints it, such as `1m4.5s`."""
    if not isinstance(duration, str) or not duration or _PART.sub("", duration):
        return otherwise
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(duration))

"""An EventBridge event that a fix understands. An event only says where to look."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from fleetmend.core.model import Json
from fleetmend.core.values import M, validated


class Detail(BaseModel):
    """A part of an event. AWS may add fields, so unknown ones are allowed."""

    model_config = ConfigDict(defer_build=True)


class Envelope(Detail):
    """One event as it arrived."""

    source: str
    detail_type: str = Field(alias="detail-type")
    time: AwareDatetime
    detail: Any

    def detail_as(self, model: type[M]) -> M:
        return validated(model, self.detail, "event: detail")


def _nothing(event: Envelope) -> Json:
    return {}


@dataclass(frozen=True, kw_only=True)
class Event:
    """One kind of event. By default nothing in it is used, and the fix looks at everything."""

    source: str
    detail_type: str
    read: Callable[[Envelope], Json] = _nothing
    """Returns the value of each option that the event sets, by its `Option.key`."""
    fields: tuple[str, ...] = ()
    """The keys that it may return."""
    summary: str = ""
    """What the audit record calls it; by default its detail type. Only events that are called alike share a pass."""
    has_rule: bool = True
    """False if the template does not send it to this fix, which only understands it."""

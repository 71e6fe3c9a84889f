"""An option of a fix: a flag of `plan` and `apply`, and a key of its console event."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, create_model

from fleetmend.core.model import Json, Request
from fleetmend.core.values import OneOrMore, Strict, validated

MOST_VALUES = 1000


@dataclass(frozen=True, kw_only=True)
class Option:
    """`instance_id` is the key of the console event, and makes the flag `--instance-id`."""

    name: str
    help: str
    type: Any = str
    """Of one value, as pydantic takes it."""
    metavar: str | None = None
    many: bool = False
    """It may be repeated, and its value is a tuple."""
    only_once: bool = False
    """A second flag is an error. Otherwise the last one counts."""
    parse: Callable[[str], object] | None = None
    """Reads the flag's text, so that a mistake is reported with the usage."""
    field: str = ""
    """Its own field of `Request`. Without one it is kept in `Request.extra`."""

    @property
    def key(self) -> str:
        """Its name in `Request.options()`."""
        return self.field or self.name

    @property
    def model_field(self) -> tuple[Any, Any]:
        """Its type and default, for a model."""
        if self.many:
            values = Annotated[tuple[self.type, ...], OneOrMore]  # type: ignore[name-defined]
            return values, Field((), min_length=1, max_length=MOST_VALUES)
        return self.type | None, None

    def value(self, request: Request) -> Any:
        """The value that the request gives it. If there is none: None, or an empty tuple for `many`."""
        if self.field:
            return getattr(request, self.field)
        fields: Json = {self.name: self.model_field}
        given = {name: value for name, value in request.extra.items() if name == self.name}
        return getattr(validated(create_model("Options", __base__=Strict, **fields), given, "option"), self.name)


def request_fields(options: Collection[Option], given: Mapping[str, object]) -> Json:
    """The fields of a request for these values, which go by each option's name."""
    fields: Json = {}
    for option in (option for option in options if given.get(option.name) is not None):
        value = given[option.name]
        if option.many and not isinstance(value, list):
            value = [value]
        if option.field:
            fields[option.field] = value
        else:
            fields.setdefault("extra", {})[option.name] = value
    return fields

"""Values as people type them, and validation errors as people read them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from fleetmend.core.errors import UsageError

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

INSTANCE_ID = r"i-(?:[0-9a-f]{17}|[0-9a-f]{8})"
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d+(?:\.\d+)?) ?(ms|[smhd])(?:(?<=s)ec(?:ond)?s?|(?<=m)in(?:ute)?s?|(?<=h)(?:ou)?rs?|(?<=d)ays?)? ?"
_LONGEST = 3650 * 86400


def seconds(value: object) -> float:
    """Read `600`, `10m` or `1h30m`."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        text += "s"
    if not re.fullmatch(f"(?:{_SPAN})+", text):
        raise ValueError("expected a duration such as 600, 90s, 10m or 1h30m")
    total = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_SPAN, text))
    if total > _LONGEST:
        raise ValueError("a duration is at most 3650d")
    return total


def _share(value: object) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(%?)", str(value).strip())
    if found:
        number = float(found[1])
        is_percentage = found[2] == "%"
        if is_percentage and number <= 100:
            return number / 100
        if not is_percentage and number < 1:  # A bare 1 could mean 1% or everything.
            return number
    raise ValueError("expected a share from 0% to 100%, such as 20%")


def url(text: str, *, tls: bool, port: int) -> str:
    """Complete an address. One without a scheme also gets the system's usual port."""
    bare = "://" not in text
    try:
        parts = urlsplit(f"{'https' if tls else 'http'}://{text}" if bare else text)
        given_port = parts.port
    except ValueError:
        raise ValueError("not a valid host and port") from None
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"\s", text):
        raise ValueError("expected an address such as https://host:port")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("an address takes no credentials, query or fragment")
    suffix = f":{port}" if bare and given_port is None else ""
    return f"{parts.scheme}://{parts.netloc}{suffix}{parts.path.rstrip('/')}"


@dataclass(frozen=True)
class Matching:
    """A pattern that its error explains in words, and that editors get in the JSON Schema."""

    pattern: str
    expected: str

    def _check(self, text: str) -> str:
        if not re.fullmatch(self.pattern, text):
            raise ValueError(f"expected {self.expected}")
        return text

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return AfterValidator(self._check).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
        return handler(core) | {"pattern": f"^(?:{self.pattern})$"}


def _network(value: object) -> IPv4Network | IPv6Network:
    try:
        return ip_network(str(value).strip())
    except ValueError:
        raise ValueError("expected a network such as 10.2.0.0/16, with no host bits set") from None


def is_address(text: str) -> bool:
    """Whether this is an IPv4 or IPv6 address, and not a host name."""
    return ":" in text or text.replace(".", "").isdigit()


def canonical(address: str) -> str:
    """One spelling for each IPv6 address: Java writes `fd00:0:0:0:0:0:0:5%eth0` for `fd00::5`. Other text stays."""
    if ":" not in address:
        return address
    try:
        parsed = IPv6Address(address.strip("[]").partition("%")[0])
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or parsed)


def within(address: str, networks: Iterable[IPv4Network | IPv6Network]) -> bool:
    try:
        parsed = ip_address(address)
    except ValueError:
        return False
    return any(parsed in network for network in networks)


class _OneOrMore:
    """A list of one may be written as its item."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        listed = BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)
        return listed.__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
        schema = handler(core)
        return {"anyOf": [schema, schema["items"]]}


OneOrMore = _OneOrMore()
Network = Annotated[IPv4Network | IPv6Network, PlainValidator(_network), WithJsonSchema({"type": "string"})]
Duration = Annotated[float, BeforeValidator(seconds), WithJsonSchema({"type": ["string", "number"]})]
Share = Annotated[float, BeforeValidator(_share), WithJsonSchema({"type": ["string", "number"]})]
Name = Annotated[str, Matching(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", "up to 63 letters, digits, '.', '_' or '-'")]
Verbatim = Annotated[str, StringConstraints(strip_whitespace=False, min_length=1, max_length=4096)]
"""A name in a cluster, where a space at either end makes it another name."""
InstanceId = Annotated[str, Matching(INSTANCE_ID, "an EC2 instance id such as i-0123456789abcdef0")]
RunId = Annotated[str, Matching(r"\d{8}T\d{6}Z-[0-9a-f]{8}", "a run id such as 20260131T120000Z-0a1b2c3d")]


def nearest(word: str, known: Sequence[str]) -> str:
    import difflib  # Only a mistake needs it.

    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"expected one of: {', '.join(known)}"


class Strict(BaseModel):
    """Input in which an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                name, colon, _ = str(key)[:40].partition(":")  # To YAML, `{token:secret}` is one key.
                hint = "put a space after the colon" if colon else nearest(name, list(cls.model_fields))
                raise ValueError(f"unknown key {name + colon!r}; {hint}")
        return data


def validated(model: type[M], data: object, what: str) -> M:
    """Validate input. The error names each field and never repeats a value, which may be a secret."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = []
        for problem in error.errors()[:5]:
            field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "model_type":
                message = "expected keys and values"
            elif problem["type"] == "tuple_type":
                message = "expected a list"
            elif problem["type"] == "too_short":
                message = "the list is empty"
            problems.append(f"{field.lstrip('.')}: {message}" if field else message)
        raise UsageError(f"{what}: {'; '.join(problems)}") from None


def decoded(raw: bytes, what: str) -> str:
    """Text as editors save it: UTF-8 with or without a mark, or UTF-16 with one."""
    try:
        return raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{what}: line {line} is not UTF-8; save the file as UTF-8") from None


def stamp(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))

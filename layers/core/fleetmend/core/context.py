"""What a fix is built from. `app/context.py` fills it with the real things, and a test with its own."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import SecretStr

from fleetmend.core.config import Config
from fleetmend.core.hosts import Provider
from fleetmend.core.model import Json, new_run
from fleetmend.core.remote import HostScript, Transport
from fleetmend.core.settings import Settings
from fleetmend.core.state import Clock, Store


class AwsApi(Protocol):
    """AWS in one account and region. Operations and arguments have boto3's names. A failure is a `RemoteError`."""

    @property
    def name(self) -> str:
        """The region, after the account if that is not the caller's own."""

    def call(self, service: str, operation: str, /, **arguments: object) -> Json: ...

    def pages(self, service: str, operation: str, key: str, /, **arguments: object) -> Iterator[Json]:
        """The items under `key`, from every page."""


class ReferenceReader(Protocol):
    """Reads what the config gives as `secret:`, `ssm:`, `s3://`, `file:` or `env:`. `what` names it in an error."""

    def secret(self, value: SecretStr | None, what: str) -> str: ...

    def file(self, reference: str, what: str) -> str: ...


@dataclass(kw_only=True)
class Context:
    """The config, the store, and the ways to the world outside a fix's own cluster."""

    config: Config
    settings: Settings
    store: Store
    provider: Provider
    """Says which hosts exist."""
    transport: Callable[[HostScript], Transport]
    """Gives the way to run a script on those hosts."""
    aws: AwsApi
    references: ReferenceReader
    clock: Clock = time.time
    progress: Callable[[str], None] = logging.getLogger("fleetmend").debug
    run_id: str = field(default_factory=lambda: new_run(time.time()))
    flags: str = ""
    """The --stack or --config that a suggested command needs in order to reach the same store."""
    without_aws: bool = False
    """Neither the config nor the environment speaks of AWS, so a call to it could only fail."""

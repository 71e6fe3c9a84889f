"""AWS clients with timeouts, bounded retries and fleetmend's errors, for one account and region."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import boto3
from botocore.config import Config as BotoConfig
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectTimeoutError,
    CredentialRetrievalError,
    EndpointConnectionError,
    NoCredentialsError,
    PartialCredentialsError,
    ReadTimeoutError,
)
from botocore.parsers import ResponseParserError

from fleetmend.core.config import Account
from fleetmend.core.errors import NoRegion, RemoteError
from fleetmend.core.model import Json

_PATIENCE = BotoConfig(connect_timeout=3, read_timeout=15, retries={"mode": "standard", "total_max_attempts": 3})
_DENIED = ("AccessDenied", "AccessDeniedException", "AuthorizationError", "UnauthorizedOperation")
_NO_CREDENTIALS = (NoRegion, NoCredentialsError, PartialCredentialsError, CredentialRetrievalError)
_SIGNS_OF_USE = (
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_MAKING_A_CLIENT = threading.Lock()
"""boto3's clients may be shared between threads, but its session may not."""


@lru_cache(maxsize=1)
def _session(_settings: frozenset[tuple[str, str]]) -> Any:
    """One session for as long as the environment stands: a warm function need not load the service models again."""
    return boto3.Session(region_name=os.environ.get("AWS_REGION") or None)


@contextmanager
def translated(what: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code = error.response["Error"].get("Code", "")
        raise RemoteError(f"{what}: {code}: {error.response['Error'].get('Message', '')}", code=code) from error
    except ResponseParserError as error:  # Its own text quotes the whole answer.
        raise RemoteError(f"{what}: the answer is not AWS's; does a proxy or a sign-in page answer instead?") from error
    except BotoCoreError as error:
        raise RemoteError(f"{what}: {error}") from error


class Trouble(Enum):
    """Why a call to AWS failed, as far as the remedy differs."""

    UNREACHABLE = auto()
    DENIED = auto()
    NO_CREDENTIALS = auto()


def trouble_behind(error: BaseException | None) -> Trouble | None:
    """Looks through the error's causes, since the store and Powertools wrap botocore's errors in their own."""
    while error:
        code = error.response["Error"].get("Code", "") if isinstance(error, ClientError) else ""
        if isinstance(error, EndpointConnectionError | ConnectTimeoutError | ReadTimeoutError):
            return Trouble.UNREACHABLE
        if code in _DENIED:
            return Trouble.DENIED
        if isinstance(error, _NO_CREDENTIALS) or code == "AuthFailure":
            return Trouble.NO_CREDENTIALS
        error = error.__cause__ or error.__context__
    return None


class Refusal(NamedTuple):
    """An error that AWS has answered with."""

    operation: str
    code: str


def refusal_behind(error: BaseException | None) -> Refusal | None:
    while error:
        if isinstance(error, ClientError):
            return Refusal(error.operation_name, error.response["Error"].get("Code", ""))
        error = error.__cause__ or error.__context__
    return None


class Aws:
    """The real `AwsApi`. With an account that has a role, it assumes that role."""

    def __init__(self, account: Account | None = None, region: str | None = None) -> None:
        self.account, self._region = account or Account(), region
        self._clients: dict[str, Any] = {}

    @cached_property
    def session(self) -> Any:
        with translated("AWS"):
            return _session(frozenset(item for item in os.environ.items() if item[0].startswith("AWS_")))

    @property
    def is_set_up(self) -> bool:
        """Whether a variable, or a region in AWS's own config file, says so. It looks for no credentials."""
        return any(os.environ.get(name) for name in _SIGNS_OF_USE) or bool(self.session.region_name)

    @property
    def region(self) -> str:
        if region := self._region or self.session.region_name:
            return str(region)
        raise NoRegion("no AWS region: set AWS_REGION, or list `regions` under `accounts` in the config")

    @property
    def name(self) -> str:
        return f"{self.account.role.split(':')[4]}/{self.region}" if self.account.role else self.region

    def client(self, service: str, **settings: Any) -> Any:
        if service not in self._clients:
            region, credentials = self.region, self._credentials
            with _MAKING_A_CLIENT, translated(service):
                config = _PATIENCE.merge(BotoConfig(**settings))
                self._clients[service] = self.session.client(service, region, config=config, **credentials)
        return self._clients[service]

    def call(self, service: str, operation: str, /, **arguments: object) -> Json:
        with translated(f"{service} {operation} in {self.name}"):
            return dict(getattr(self.client(service), operation)(**arguments))

    def pages(self, service: str, operation: str, key: str, /, **arguments: object) -> Iterator[Json]:
        with translated(f"{service} {operation} in {self.name}"):
            for page in self.client(service).get_paginator(operation).paginate(**arguments):
                yield from page.get(key, ())

    @cached_property
    def _credentials(self) -> dict[str, str]:
        if not self.account.role:
            return {}
        external = {"ExternalId": self.account.external_id} if self.account.external_id else {}
        granted = Aws(region=self.region).call(
            "sts", "assume_role", RoleArn=self.account.role, RoleSessionName="fleetmend", **external
        )["Credentials"]
        return {
            "aws_access_key_id": granted["AccessKeyId"],
            "aws_secret_access_key": granted["SecretAccessKey"],
            "aws_session_token": granted["SessionToken"],
        }

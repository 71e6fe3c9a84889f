"""Parameter Store and Secrets Manager, through Powertools. `failure` is how an error's text begins."""

import json
from functools import lru_cache

from aws_lambda_powertools.utilities.parameters import GetParameterError, SecretsProvider, SSMProvider

from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.settings import Settings
from fleetmend.systems.aws import Aws


@lru_cache(maxsize=4)
def _lasting_provider(_stack: str, _function: str) -> SSMProvider:
    """Its client has a function's role, so functions that share a process, as in the lab, must not share it."""
    return SSMProvider(boto3_client=Aws().client("ssm"))


def read_parameter(aws: Aws, name: str, settings: Settings, *, failure: str) -> bytes:
    try:
        if seconds := settings.parameter_cache:
            provider = _lasting_provider(settings.stack, settings.function)
            return str(provider.get(name, decrypt=True, max_age=seconds)).encode()
        return str(SSMProvider(boto3_client=aws.client("ssm")).get(name, decrypt=True)).encode()
    except GetParameterError as error:
        raise RemoteError(f"{failure}: {error}") from error


def read_secret(aws: Aws, reference: str, *, failure: str) -> bytes:
    """The reference is `NAME`, or `NAME#KEY` for one key of a JSON secret."""
    name, _, key = reference.partition("#")
    try:
        value = SecretsProvider(boto3_client=aws.client("secretsmanager")).get(name)
    except GetParameterError as error:
        raise RemoteError(f"{failure}: {error}") from error
    raw = value if isinstance(value, bytes) else str(value).encode()
    try:
        return str(json.loads(raw)[key]).encode() if key else raw
    except (ValueError, TypeError):
        raise UsageError(f"secret:{name} is not a JSON object, so it has no key {key!r}") from None

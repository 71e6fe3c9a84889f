"""Reads `ssm:`, `secret:`, `s3://`, `file:` and `env:` references."""

import json
import os
import re
from functools import lru_cache
from pathlib import Path

from aws_lambda_powertools.utilities.parameters import GetParameterError, SecretsProvider, SSMProvider
from pydantic import SecretStr

from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.settings import Settings
from fleetmend.core.values import decoded
from fleetmend.systems.aws import Aws, translated

MAX_BYTES = 256 * 1024
_REFERENCE = re.compile(r"(ssm:|secret:|s3://|file:|env:)(.*)", re.DOTALL)


def local_path(reference: str) -> Path | None:
    found = _REFERENCE.fullmatch(reference)
    return None if found and found[1] != "file:" else Path(found[2].strip() if found else reference).expanduser()


@lru_cache(maxsize=1)
def _lasting_provider(_stack: str) -> SSMProvider:
    return SSMProvider(boto3_client=Aws().client("ssm"))


class References:
    """The real `ReferenceReader`."""

    def __init__(self, aws: Aws, settings: Settings | None = None) -> None:
        self._aws, self._settings = aws, settings or Settings()

    def secret(self, value: SecretStr | None, what: str) -> str:
        """A token, given as itself or as a reference."""
        text = value.get_secret_value() if value else ""
        if _REFERENCE.fullmatch(text):
            reference, text = text, self.file(text, what).strip()
            if not text:
                raise UsageError(f"{what}: {reference} is empty")
        return text

    def file(self, reference: str, what: str) -> str:
        """A file's text, given as a path, as a reference or, for PEM, as itself."""
        if "-----BEGIN" in reference:
            return reference
        found = _REFERENCE.fullmatch(reference)
        scheme, name = (found[1], found[2].strip()) if found else ("file:", reference)
        try:
            raw = self._fetch(scheme, name)
        except OSError as error:
            raise UsageError(f"{what}: cannot read {name[:200]}: {error.strerror}") from None
        except KeyError as error:
            raise UsageError(f"{what}: {scheme}{name}: {error.args[0]} is not set") from None
        except GetParameterError as error:
            raise RemoteError(f"{what}: cannot read {reference}: {error}") from error
        if len(raw) > MAX_BYTES:
            raise UsageError(f"{what}: {name} is larger than {MAX_BYTES // 1024} KiB")
        return decoded(raw, what)

    def _fetch(self, scheme: str, name: str) -> bytes:
        if scheme == "file:":
            with Path(name).expanduser().open("rb") as file:
                return file.read(MAX_BYTES + 1)
        if scheme == "env:":
            return os.environ[name].encode()
        if scheme == "s3://":
            bucket, _, key = name.partition("/")
            with translated(f"s3://{name}"):
                body = self._aws.client("s3").get_object(Bucket=bucket, Key=key)["Body"]
                return bytes(body.read(MAX_BYTES + 1))
        if scheme == "ssm:":
            return self._parameter(name).encode()
        name, _, field = name.partition("#")
        value = SecretsProvider(boto3_client=self._aws.client("secretsmanager")).get(name)
        raw = value if isinstance(value, bytes) else str(value).encode()
        try:
            return str(json.loads(raw)[field]).encode() if field else raw
        except (ValueError, TypeError):
            raise UsageError(f"secret:{name} is not a JSON object, so it has no key {field!r}") from None

    def _parameter(self, name: str) -> str:
        if seconds := self._settings.parameter_cache:
            return str(_lasting_provider(self._settings.stack).get(name, decrypt=True, max_age=seconds))
        return str(SSMProvider(boto3_client=self._aws.client("ssm")).get(name, decrypt=True))

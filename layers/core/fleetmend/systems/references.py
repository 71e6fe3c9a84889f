"""Reads `ssm:`, `secret:`, `s3://`, `file:` and `env:` references."""

import os
import re
from pathlib import Path

from pydantic import SecretStr

from fleetmend.core.errors import UsageError
from fleetmend.core.settings import Settings
from fleetmend.core.values import decoded
from fleetmend.systems.aws import Aws, translated

MAX_BYTES = 256 * 1024
_REFERENCE = re.compile(r"(ssm:|secret:|s3://|file:|env:)(.*)", re.DOTALL)


def local_path(reference: str) -> Path | None:
    found = _REFERENCE.fullmatch(reference)
    return None if found and found[1] != "file:" else Path(found[2].strip() if found else reference).expanduser()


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
            raw = self._fetch(scheme, name, failure=f"{what}: cannot read {reference}")
        except OSError as error:
            raise UsageError(f"{what}: cannot read {name[:200]}: {error.strerror}") from None
        except KeyError as error:
            raise UsageError(f"{what}: {scheme}{name}: {error.args[0]} is not set") from None
        if len(raw) > MAX_BYTES:
            raise UsageError(f"{what}: {name} is larger than {MAX_BYTES // 1024} KiB")
        return decoded(raw, what)

    def _fetch(self, scheme: str, name: str, *, failure: str) -> bytes:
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
        from fleetmend.systems import parameters  # It takes a while to load, and not every config needs it.

        if scheme == "ssm:":
            return parameters.read_parameter(self._aws, name, self._settings, failure=failure)
        return parameters.read_secret(self._aws, name, failure=failure)

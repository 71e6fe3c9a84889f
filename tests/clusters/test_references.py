"""Secrets and files, from each place where a config may say that they are."""

import pytest
from pydantic import SecretStr

from fleetmend.core.errors import FleetmendError
from fleetmend.systems.aws import Aws
from fleetmend.systems.references import References


@pytest.mark.quick
@pytest.mark.no_cluster
def test_every_kind_of_reference(lab, tmp_path, monkeypatch):
    lab.cloud.client("ssm").put_parameter(Name="/a/b", Value="token\n", Type="SecureString")
    lab.cloud.client("secretsmanager").create_secret(Name="plain", SecretString="token")
    lab.cloud.client("secretsmanager").create_secret(Name="pairs", SecretString='{"key": "token"}')
    lab.cloud.client("s3").create_bucket(Bucket="files")
    lab.cloud.client("s3").put_object(Bucket="files", Key="a b", Body=b"token\r\n")
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbftoken\n")
    monkeypatch.setenv("TOKEN", "token")
    references = References(Aws())
    given = ["token", "ssm:/a/b", "secret:plain", "secret:pairs#key", "s3://files/a b", "env:TOKEN"]
    assert {references.secret(SecretStr(text), "token") for text in [*given, f"file:{tmp_path}/token"]} == {"token"}
    for missing in ("ssm:/gone", "secret:gone", "secret:pairs#gone", "s3://files/gone", "env:gone", "file:/gone"):
        with pytest.raises(FleetmendError, match="gone"):
            references.secret(SecretStr(missing), "token")

"""Vault's AWS IAM login. A request to STS is signed here, and it is Vault that sends it."""

import json
import math
import threading
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

from fleetmend.core.config import VaultCluster
from fleetmend.core.errors import UsageError
from fleetmend.core.model import Json
from fleetmend.core.state import Clock
from fleetmend.systems.aws import Aws, translated

SHARE_OF_THE_LEASE = 0.8
"""For how much of its lease a token is used."""
_WHO_AM_I = "Action=GetCallerIdentity&Version=2011-06-15"

_tokens: dict[tuple[str | None, ...], tuple[str, float]] = {}
"""Each login's token, and until when it is used. Hundreds of drains may ask, and each login is a write in Vault."""
_logging_in = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Grant:
    """What a login gives. A lease of 0 seconds has no end."""

    token: str = field(repr=False)
    seconds: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Proof:
    """The body of a login, and the secret in it that an error from STS may quote."""

    body: Json
    session_token: str


def kept_token(config: VaultCluster, clock: Clock, log_in: Callable[[], Grant], *, instead_of: str) -> str:
    key = (config.address, config.aws_mount, config.aws_role)
    with _logging_in:
        token, until = _tokens.get(key, ("", -math.inf))
        if token == instead_of or clock() >= until:
            _tokens.pop(key, None)
            asked_at, grant = clock(), log_in()
            _tokens[key] = (grant.token, asked_at + (grant.seconds or math.inf) * SHARE_OF_THE_LEASE)
        return _tokens[key][0]


def proof_of_identity(config: VaultCluster) -> Proof:
    what = f"vault {config.name}: aws_role"
    with translated(what):
        found = Aws().session.get_credentials()
        if found is None:
            raise UsageError(f"{what}: there are no AWS credentials to log in with; provide some, or set a token")
        credentials = found.get_frozen_credentials()
    url = _sts_url(config.aws_sts_region)
    headers = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
    if config.aws_server_id:
        headers["X-Vault-AWS-IAM-Server-ID"] = config.aws_server_id
    request = AWSRequest(method="POST", url=url, data=_WHO_AM_I, headers=headers)
    SigV4Auth(credentials, "sts", config.aws_sts_region or "us-east-1").add_auth(request)
    body = {
        "role": config.aws_role,
        "iam_http_request_method": "POST",
        "iam_request_url": _encoded(url),
        "iam_request_body": _encoded(_WHO_AM_I),
        "iam_request_headers": _encoded(json.dumps({name: [value] for name, value in request.headers.items()})),
    }
    return Proof(body=body, session_token=credentials.token or "")


def _sts_url(region: str | None) -> str:
    if region is None:
        return "https://sts.amazonaws.com/"
    return f"https://sts.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}/"


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()

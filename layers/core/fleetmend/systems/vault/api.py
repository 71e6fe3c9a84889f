"""Calls to a Vault cluster's `address`, which is the only place that its token goes to."""

import ssl
from functools import cached_property

import requests

from fleetmend.core.config import VaultCluster
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Json
from fleetmend.systems import http
from fleetmend.systems.calls import settle
from fleetmend.systems.vault import login

REDIRECTED = 307
"""A standby's answer during a failover. It has done nothing, and the call is sent to `address` again."""
FAILOVER_SECONDS = 3


class Api:
    """One cluster's HTTP API, in the root namespace."""

    def __init__(self, config: VaultCluster, context: Context) -> None:
        self._config = config
        self._context = context
        self._what = f"vault {config.name}"

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        secure = self._config.address.startswith("https:")
        return http.endpoint_tls(self._config, self._context.references, self._what) if secure else None

    @cached_property
    def _session(self) -> requests.Session:
        return http.session(self.tls, self._config.server_name)

    @cached_property
    def _given_token(self) -> str:
        what = f"{self._what}: token"
        return http.header(self._context.references.secret(self._config.token, what), what)

    def token(self, *, instead_of: str = "") -> str:
        """`instead_of` is one that Vault has refused."""
        if not self._config.aws_role:
            return self._given_token
        return login.kept_token(self._config, self._context.clock, self._log_in, instead_of=instead_of)

    def public(self, path: str) -> Json:
        """Reads what needs no token."""
        return self._parsed(self._send("get", path), secret="")

    def call(self, method: str, path: str, body: Json | None = None, *, patience: float = FAILOVER_SECONDS) -> Json:
        """The answer's `data`. A redirected call is repeated for `patience` seconds."""
        token = self.token()
        answer = self._send(method, path, body, token=token, patience=patience)
        if answer.status_code == 403 and self._config.aws_role:
            token = self.token(instead_of=token)
            answer = self._send(method, path, body, token=token, patience=patience)
        return self._parsed(answer, secret=token).get("data") or {}

    def allows(self, path: str, *capabilities: str) -> bool:
        held = set(self.call("post", "sys/capabilities-self", {"paths": [path]}).get(path, ()))
        return "root" in held or held.issuperset(capabilities)

    def _log_in(self) -> login.Grant:
        proof = login.proof_of_identity(self._config)
        answer = self._send("post", f"auth/{self._config.aws_mount}/login", proof.body)
        granted = self._parsed(answer, secret=proof.session_token).get("auth") or {}
        if not granted.get("client_token"):
            raise RemoteError(f"{self._what}: the login as {self._config.aws_role} gave no token; does it ask for MFA?")
        token = http.header(granted["client_token"], f"{self._what}: the login's token")
        return login.Grant(token=token, seconds=granted.get("lease_duration", 0))

    def _send(
        self, method: str, path: str, body: Json | None = None, *, token: str = "", patience: float = FAILOVER_SECONDS
    ) -> requests.Response:
        url = f"{self._config.address}/v1/{path}"
        headers = {"X-Vault-Request": "true"}  # A Vault Proxy may insist on it.
        if token:
            headers["X-Vault-Token"] = token

        def send() -> requests.Response:
            return self._session.request(method, url, json=body, headers=headers, timeout=self._config.timeout)

        try:
            return settle(send, lambda answer: answer.status_code != REDIRECTED, patience)
        except requests.RequestException as error:
            raise http.unreachable(f"{self._what}: {method.upper()} {url}", error) from None

    def _parsed(self, answer: requests.Response, *, secret: str) -> Json:
        what = f"{self._what}: {answer.request.method} {answer.request.url}"
        if answer.status_code == 204:
            return {}
        if answer.status_code != 200:
            raise http.rejected(what, answer.status_code, answer.text, secret)
        if parsed := object_in(answer):
            return parsed
        raise RemoteError(f"{what}: the answer is not Vault's; is this the port of its API?")


def object_in(answer: requests.Response) -> Json:
    """Empty if the body is no JSON object."""
    try:
        parsed = answer.json()
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}

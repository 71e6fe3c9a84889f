"""Turns YAML and the tools' own environment variables into a `Config`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from fleetmend.core.config import Config
from fleetmend.core.model import Json
from fleetmend.core.settings import Settings
from fleetmend.core.values import validated
from fleetmend.moved import superseded_in

if not TYPE_CHECKING:
    __getattr__ = superseded_in(__name__)

VARIABLES = {
    "consul": {
        "address": "CONSUL_HTTP_ADDR",
        "token": "CONSUL_HTTP_TOKEN",
        "ca_cert": "CONSUL_CACERT",
        "client_cert": "CONSUL_CLIENT_CERT",
        "client_key": "CONSUL_CLIENT_KEY",
        "server_name": "CONSUL_TLS_SERVER_NAME",
        "verify": "CONSUL_HTTP_SSL_VERIFY",
        "namespace": "CONSUL_NAMESPACE",
        "partition": "CONSUL_PARTITION",
    },
    "nomad": {
        "address": "NOMAD_ADDR",
        "token": "NOMAD_TOKEN",
        "management_token": "NOMAD_MANAGEMENT_TOKEN",
        "region": "NOMAD_REGION",
        "ca_cert": "NOMAD_CACERT",
        "client_cert": "NOMAD_CLIENT_CERT",
        "client_key": "NOMAD_CLIENT_KEY",
        "server_name": "NOMAD_TLS_SERVER_NAME",
    },
    "vault": {
        "address": "VAULT_ADDR",
        "token": "VAULT_TOKEN",
        "ca_cert": "VAULT_CACERT",
        "client_cert": "VAULT_CLIENT_CERT",
        "client_key": "VAULT_CLIENT_KEY",
        "server_name": "VAULT_TLS_SERVER_NAME",
        "aws_role": "VAULT_AUTH_ROLE",
        "aws_mount": "VAULT_AUTH_PROVIDER",
        "aws_server_id": "VAULT_IAM_SERVER_ID",
    },
}
ONLY_WHEN_NAMED = {"vault": "VAULT_ADDR"}
"""Many shells have these systems' variables for other work. So they count only in a function, or for a named fix."""


def read_config(text: str, environ: Mapping[str, str], what: str = "config") -> Config:
    return config_from(text, Settings.read(environ), what)


def config_from(text: str, settings: Settings, what: str) -> Config:
    """A system that the text does not mention comes from the environment. The two are never mixed for one cluster."""
    data = None
    if text:
        from fleetmend.core.yaml_text import read_yaml  # A stack with no config file never loads the library.

        data = read_yaml(text, what)
    if data is None:
        data = {}
    if isinstance(data, dict):
        unasked = set() if settings.function else ONLY_WHEN_NAMED.keys() - settings.named_systems
        for system in VARIABLES.keys() - data.keys() - unasked:
            data[system] = from_environment(system, settings.environ)
        if "salt" not in data and settings.salt != "off":
            data["salt"] = [{"local": settings.salt == "local"}]
        if settings.stack:
            data["stack"] = settings.stack
    return validated(Config, data, what)


def from_environment(system: str, environ: Mapping[str, str]) -> list[Json]:
    def on(name: str) -> bool:
        return environ.get(name, "").strip().lower() in ("1", "t", "true")

    cluster: Json = {
        key: environ[name].strip() for key, name in VARIABLES[system].items() if environ.get(name, "").strip()
    }
    if "address" not in cluster:
        return []
    if system in ("nomad", "vault") and on(f"{system.upper()}_SKIP_VERIFY"):
        cluster["verify"] = False
    if system == "consul" and on("CONSUL_HTTP_SSL"):
        cluster["address"] = "https://" + cluster["address"].split("://")[-1]
    if system == "consul" and environ.get("CONSUL_HTTP_TOKEN_FILE"):
        cluster.setdefault("token", f"file:{environ['CONSUL_HTTP_TOKEN_FILE']}")
    return [cluster]

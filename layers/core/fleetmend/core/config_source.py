"""Turns YAML and the tools' own environment variables into a `Config`."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from fleetmend.core.config import Config
from fleetmend.core.errors import UsageError
from fleetmend.core.model import Json
from fleetmend.core.settings import Settings
from fleetmend.core.values import validated

MAX_VALUES = 50_000

_STRAY_TEXT_HINTS = {
    "\t": "a tab; indent with spaces",
    "\xa0": "a no-break space on it or just before it; retype the spaces",
    "```": "a Markdown fence; remove it",
}
_VARIABLES = {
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
}


def read_config(text: str, environ: Mapping[str, str], what: str = "config") -> Config:
    return config_from(text, Settings.read(environ), what)


def config_from(text: str, settings: Settings, what: str) -> Config:
    """A system that the text does not mention comes from the environment. The two are never mixed for one cluster."""
    data = read_yaml(text, what)
    if data is None:
        data = {}
    if isinstance(data, dict):
        for system in _VARIABLES.keys() - data.keys():
            data[system] = _from_environment(system, settings.environ)
        if "salt" not in data and settings.salt != "off":
            data["salt"] = [{"local": settings.salt == "local"}]
        if settings.stack:
            data["stack"] = settings.stack
    return validated(Config, data, what)


def read_yaml(text: str, what: str) -> Any:
    try:
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check(root, what)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        near = "\n".join(text.splitlines()[max(line - 2, 0) : line])
        problem = next(
            (hint for mark, hint in _STRAY_TEXT_HINTS.items() if mark in near), str(error.problem).split(" '")[0]
        )
        raise UsageError(f"{what}: line {line} is not valid YAML: {problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise UsageError(f"{what}: not valid YAML: a control character, an impossible date or deep nesting") from None


def _check(root: yaml.Node, what: str) -> None:
    """Refuse what YAML would misread in silence, and aliases that expand without end."""
    todo = [root]
    count = 0
    while todo:
        node = todo.pop()
        if isinstance(node, yaml.MappingNode):
            names = set()
            for key, value in node.value:
                name = key.value if isinstance(key, yaml.ScalarNode) else None
                if name in names:
                    raise UsageError(f"{what}: line {key.start_mark.line + 1} repeats the key {str(name)[:40]!r}")
                names.add(name)
                todo += (key, value)
        elif isinstance(node, yaml.SequenceNode):
            todo += node.value
        elif node.tag.endswith((":int", ":float")) and re.search(r"^[-+]?0\d|:", node.value):
            line = node.start_mark.line + 1
            raise UsageError(f"{what}: line {line}: YAML reads that number as octal or base 60; write it plainly")
        count += 1
        if count + len(todo) > MAX_VALUES:
            raise UsageError(f"{what}: more than {MAX_VALUES} values, with aliases expanded")


def _from_environment(system: str, environ: Mapping[str, str]) -> list[Json]:
    def on(name: str) -> bool:
        return environ.get(name, "").strip().lower() in ("1", "t", "true")

    cluster: Json = {
        key: environ[name].strip() for key, name in _VARIABLES[system].items() if environ.get(name, "").strip()
    }
    if "address" not in cluster:
        return []
    if system == "nomad" and on("NOMAD_SKIP_VERIFY"):
        cluster["verify"] = False
    if system == "consul" and on("CONSUL_HTTP_SSL"):
        cluster["address"] = "https://" + cluster["address"].split("://")[-1]
    if system == "consul" and environ.get("CONSUL_HTTP_TOKEN_FILE"):
        cluster.setdefault("token", f"file:{environ['CONSUL_HTTP_TOKEN_FILE']}")
    return [cluster]

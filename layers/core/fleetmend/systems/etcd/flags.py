"""The settings of a running etcd, by etcd's own rules: from its config file, or else from its flags and variables."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fleetmend.systems.etcd.facts import Facts

_URL = re.compile(r"(https?)://([A-Za-z0-9_.-]*|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})/?")
_SECTIONS = {"client-transport-security": "", "peer-transport-security": "peer-"}
"""In a config file, and how the names of the same flags begin."""


class Unusable(Exception):
    """etcd runs in a way that fleetmend cannot follow. The text says how, and what to do."""


class Url(NamedTuple):
    """Where a port is. Its parts hold nothing that a shell reads."""

    scheme: str
    host: str
    port: int

    @property
    def is_local(self) -> bool:
        """Whether it leads each host that calls it to itself."""
        return self.is_wildcard or self.host in ("localhost", "127.0.0.1", "[::1]")

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("", "0.0.0.0", "[::]")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}:{self.port}"


def read_flags(facts: Facts) -> dict[str, str]:
    """By the flag's name. A config file overrides every flag and variable, also those that it does not mention."""
    given = (line.partition("=") for line in facts.in_order("setting"))
    flags = {name: value for name, _, value in given if value}
    if path := flags.get("config-file"):
        if not facts.has("config-read"):
            raise Unusable(f"cannot read etcd's config file {path}")
        return _from_config_file("\n".join(line.removeprefix("|") for line in facts.in_order("config")), path)
    return flags


def urls(flags: Mapping[str, str], name: str) -> list[Url]:
    """Those with TLS first, and then those that other hosts could call. Unix sockets are left out."""
    matches = (_URL.fullmatch(text.strip()) for text in flags.get(name, "").split(","))
    found = [Url(scheme=match[1], host=match[2], port=int(match[3])) for match in matches if match]
    return sorted(found, key=lambda url: (url.scheme != "https", url.is_local))


def plain_urls(texts: Iterable[str]) -> list[str]:
    """Those that a command can carry."""
    return [text for text in texts if _URL.fullmatch(text)]


def _from_config_file(text: str, path: str) -> dict[str, str]:
    import yaml  # It is slow to load, and few members have a config file.

    if not text:  # To take it for etcd's defaults would mean no TLS, and so nothing to do.
        raise Unusable(f"no URL or TLS entry was found in etcd's config file {path}; it must be JSON or indented YAML")
    try:
        data = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):  # The error's own text would quote the file.
        data = None
    if not isinstance(data, dict):
        raise Unusable(f"etcd's config file {path} has a URL or TLS entry that is not plain, valid YAML")
    flags = {name: value for name, value in data.items() if str(name).endswith("-urls")}
    for section, prefix in _SECTIONS.items():
        if isinstance(data.get(section), dict):
            flags |= {f"{prefix}{name}": value for name, value in data[section].items()}
    return {name: value for name, value in flags.items() if isinstance(value, str) and value}

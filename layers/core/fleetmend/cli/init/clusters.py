"""A system's entry in the config, made from its tool's variables. A secret among them becomes a reference."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fleetmend.cli.init.addresses import host_of, is_this_machine, without_credentials
from fleetmend.cli.init.answers import ON_HOSTS, SYSTEMS
from fleetmend.cli.init.folder import SAMCONFIG
from fleetmend.core.config import Config
from fleetmend.core.config_source import VARIABLES, from_environment
from fleetmend.core.errors import UsageError
from fleetmend.core.model import Json
from fleetmend.core.values import validated
from fleetmend.systems.references import local_path

_TOKENS = ("token", "management_token")
_FILES = ("ca_cert", "client_cert", "client_key")
_IN_AWS = ("secret:", "ssm:", "s3://")
_AGAIN = "Then run init with the same flags and answers, and with --force: it keeps nothing of the old files."


@dataclass(frozen=True, kw_only=True)
class Secret:
    """What the user must store in Secrets Manager: a local file, or the value of a variable."""

    name: str
    source: Path | str


@dataclass(kw_only=True)
class Cluster:
    """One system's entry, and what the user must do or know about it."""

    system: str
    entry: Json
    secrets: list[Secret] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return SYSTEMS[self.system]

    @property
    def address(self) -> str:
        return str(self.entry.get("address", ""))


def cluster_of(system: str, place: str, environ: Mapping[str, str], *, in_stack: bool) -> Cluster:
    """`place` is what the answer had after the system's name: an address, SSH hosts, or nothing."""
    if system in ON_HOSTS:
        cluster = Cluster(system=system, entry=_on_hosts(system, place, in_stack=in_stack))
        _check(cluster)
        return cluster

    cluster = _at_address(system, place, environ)
    for key in (*_TOKENS, *_FILES):
        if key in cluster.entry:
            cluster.entry[key] = _reference(cluster, key, in_stack=in_stack)
    cluster.entry["address"] = getattr(_check(cluster), system)[0].address  # Now with its scheme and port.
    if in_stack and is_this_machine(cluster.address):
        raise UsageError(
            f"{cluster.address} is this machine, which the stack's functions cannot reach. "
            f"Give an address that they can reach, as in {system}=https://HOST:PORT."
        )
    cluster.notes += _notes(cluster, environ, in_stack=in_stack)
    return cluster


def _check(cluster: Cluster) -> Config:
    return validated(Config, {cluster.system: [cluster.entry]}, f"{cluster.title}'s settings")


def _on_hosts(system: str, hosts: str, *, in_stack: bool) -> Json:
    if in_stack and hosts:
        raise UsageError(f"a stack finds the hosts by their tags, and has no SSH. Give only the word {system}.")
    if in_stack:
        return {"name": "default"}
    if hosts:
        return {"ssh": {"hosts": hosts.split(","), "sudo": True}}
    if system == "salt":
        return {"local": True}
    raise UsageError("without AWS, etcd's members are reached over SSH. Name them, as in etcd=etcd1,etcd2,etcd3.")


def _at_address(system: str, address: str, environ: Mapping[str, str]) -> Cluster:
    variable = VARIABLES[system]["address"]
    what = f"the address of {SYSTEMS[system]}" if address else variable
    address = address or environ.get(variable, "").strip()
    if not address:
        raise UsageError(f"{variable} is not set. Give the address, as in {system}=https://HOST:PORT.")
    bare = without_credentials(address, what)
    if not bare.strip():
        raise UsageError(f"{what} names no host")
    (entry,) = from_environment(system, {**environ, variable: bare})
    cluster = Cluster(system=system, entry=entry)
    if bare != address:
        cluster.notes.append(
            f"The login or query in {what} was left out. fleetmend signs in with a token or a client certificate."
        )
    if "verify" in entry:
        entry["verify"] = str(entry["verify"]).lower() not in ("0", "f", "false")
    if "aws_role" in entry:  # The config takes one login, and this one needs no secret.
        entry.pop("token", None)
    elif system == "vault":  # It answers nobody who has no token.
        entry.setdefault("token", "env:VAULT_TOKEN")
    return cluster


def _reference(cluster: Cluster, key: str, *, in_stack: bool) -> str:
    """What stands in the config for a token or a TLS file. Adds to the cluster's secrets and notes."""
    value, variable = cluster.entry[key], VARIABLES[cluster.system][key]
    prefix = "nomad-management/fleetmend" if key == "management_token" else f"{cluster.system}/fleetmend"
    if value.startswith(_IN_AWS):
        if in_stack and value.startswith("s3://"):
            cluster.notes.append(
                f"The functions can read what {variable} refers to only if its key begins with fleetmend/, and you "
                f"name its bucket in {SAMCONFIG}, as the parameter FilesBucket."
            )
        elif in_stack and not value.startswith((f"secret:{prefix}", f"ssm:/{prefix}", "ssm:/fleetmend/")):
            cluster.notes.append(
                f"The functions may not read what {variable} refers to, since its name does not begin with "
                f"{prefix}. See docs/deploying.md#secrets."
            )
        return str(value)

    source = _source(value, variable, is_token=key in _TOKENS)
    if not in_stack:
        return f"file:{source}" if isinstance(source, Path) else f"env:{source}"
    name = prefix if key in _TOKENS else f"{prefix}/{key.replace('_', '-')}"
    cluster.secrets.append(Secret(name=name, source=source))
    return f"secret:{name}"


def _source(value: str, variable: str, *, is_token: bool) -> Path | str:
    """The file or the variable that holds the thing itself."""
    if named := re.fullmatch(r"env:\s*([A-Za-z_]\w*)", value, re.ASCII):
        return named[1]
    if "-----BEGIN" in value or (is_token and not value.startswith("file:")):
        return variable
    try:
        path = local_path(value) if value.isprintable() else None
        if path and path.is_file():
            return path.absolute()
    except (OSError, RuntimeError):  # A name that is too long or out of reach, or the home of an unknown user.
        pass
    # The value is not shown: it may be a key that was put where its path belongs.
    raise UsageError(f"{f'the token file of {variable}' if is_token else variable} is no file here. Mend or unset it.")


def _notes(cluster: Cluster, environ: Mapping[str, str], *, in_stack: bool) -> list[str]:
    title, variables, tool = cluster.title, VARIABLES[cluster.system], cluster.system.upper()
    notes = []
    if cluster.system == "vault":
        if "token" in cluster.entry and not environ.get("VAULT_TOKEN", "").strip():
            notes.append("VAULT_TOKEN is not set, and Vault needs a token. Set it before the next steps.")
    elif "token" not in cluster.entry:
        notes.append(
            f"{variables['token']} is not set, so {title} gets no token. If it has ACLs, set the variable. {_AGAIN}"
        )
    if cluster.entry.get("verify") is False:
        notes.append(f"Your variables turn off the check of {title}'s certificate, and so does the config.")
    if environ.get(f"{tool}_CAPATH") and "ca_cert" not in cluster.entry:
        notes.append(
            f"{tool}_CAPATH was left out, since fleetmend takes one CA file. Set {variables['ca_cert']}. {_AGAIN}"
        )
    if environ.get(f"{tool}_HTTP_AUTH"):
        notes.append(f"{tool}_HTTP_AUTH was left out. fleetmend signs in with a token or a client certificate.")
    if in_stack and host_of(cluster.address).endswith(".consul"):
        notes.append(f"The functions find {host_of(cluster.address)} only if the VPC's DNS forwards .consul names.")
    return notes

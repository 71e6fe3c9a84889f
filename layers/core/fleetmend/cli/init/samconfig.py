"""The text of samconfig.toml."""

import json
import re
from collections.abc import Collection, Mapping

from fleetmend.cli.init.answers import Deployment

_TEXT = """\
# `sam build && sam deploy` reads this. docs/deploying.md has every parameter.
version = 0.1

[default.deploy.parameters]
stack_name = {stack}
region = {region}
capabilities = "CAPABILITY_IAM"
resolve_s3 = true
s3_prefix = {stack}
confirm_changeset = true
fail_on_empty_changeset = false
# To turn a parameter off, set it to "". If you only delete its line, a stack
# that exists keeps the value that it has.
parameter_overrides = [
{overrides}]
"""


def parameters_of(deployment: Deployment, systems: Collection[str]) -> dict[str, str]:
    """Empty ones too: SAM would otherwise keep what an earlier deployment gave them."""
    return {
        "Mode": "plan",
        "Config": "bundled",
        "ConsulAddress": "config" if "consul" in systems else "",
        "NomadAddress": "config" if "nomad" in systems else "",
        "VaultAddress": "config" if "vault" in systems else "",
        "Etcd": "true" if "etcd" in systems else "false",
        "Salt": "true" if "salt" in systems else "false",
        "SubnetIds": ",".join(deployment.network.subnets),
        "SecurityGroupIds": ",".join(deployment.network.groups),
        "PermissionsBoundary": deployment.boundary,
        "Email": deployment.email,
        # To change one of these replaces roles or the table, so an earlier value stays unless a flag says otherwise.
        **({"RolePath": deployment.role_path} if deployment.role_path != "/" else {}),
        **({"ExistingTable": deployment.existing_table} if deployment.existing_table else {}),
    }


def samconfig_text(deployment: Deployment, parameters: Mapping[str, str]) -> str:
    overrides = "".join(f"  {_toml(_override(name, value))},\n" for name, value in parameters.items())
    return _TEXT.format(stack=_toml(deployment.stack), region=_toml(deployment.region), overrides=overrides)


def _override(name: str, value: str) -> str:
    """SAM parses each item once more, by rules of its own. No answer can hold a backslash, which those would lose."""
    if not re.fullmatch(r"[\w@+=:,./-]+", value):
        value = '"' + value.replace('"', '\\"') + '"'
    # SAM looks for this longer form first, even inside a value.
    return f"ParameterKey={name},ParameterValue={value}" if "ParameterKey=" in value else f"{name}={value}"


def _toml(text: str) -> str:
    """JSON's escapes are TOML's too. A literal string spares the reader those of double quotes."""
    return f"'{text}'" if '"' in text and "'" not in text else json.dumps(text, ensure_ascii=False)

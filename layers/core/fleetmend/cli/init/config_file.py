"""The text of config/fleetmend.yaml."""

import math
from collections.abc import Sequence

import yaml

from fleetmend.cli.init.answers import Deployment
from fleetmend.cli.init.clusters import Cluster
from fleetmend.core.config import Config
from fleetmend.core.model import Json
from fleetmend.core.values import validated
from fleetmend.fixes.registry import BUILT_IN

_SCHEMA = "# yaml-language-server: $schema=../samplecfg/fleetmend.schema.json\n"
_HEAD = "# docs/configuration.md explains every key. Keep secrets out: refer to them.\n"
_OF_A_STACK = "# The stack gets a change to this file with `sam build && sam deploy`.\n"
_TRUST_IN_A_STACK = """\
# The stack is in plan mode, so every fix only reports. When you trust a fix,
# take the # off its line and off `fixes:`, and deploy again.
"""
_TRUST_IN_SERVE = """\
# Under `fleetmend serve`, every fix only reports at first. When you trust a
# fix, take the # off its line and off `fixes:`, and start serve again.
"""
_NOT_ON_EC2 = """\
# Without AWS, no fix removes a host, since EC2 might know that it is alive.
# If none of your hosts is on EC2, say so with the next line.
# accounts: []
"""


def config_text(deployment: Deployment | None, clusters: Sequence[Cluster], *, in_checkout: bool) -> str:
    data: Json = {cluster.system: [cluster.entry] for cluster in clusters}
    parts = [(_SCHEMA if in_checkout else "") + _HEAD + (_OF_A_STACK if deployment else "")]
    if deployment:
        parts.append(_yaml({"stack": deployment.stack}))
    parts += [_yaml({system: entries}) for system, entries in data.items()]
    if not deployment:
        parts.append(_NOT_ON_EC2)
    if fixes := _fixes(validated(Config, data, "config"), with_aws=deployment is not None):
        lines = "".join(f"#   {fix}: {{mode: apply}}\n" for fix in fixes)
        parts.append(f"{_TRUST_IN_A_STACK if deployment else _TRUST_IN_SERVE}# fixes:\n{lines}")
    return "\n".join(parts)


def _yaml(data: Json) -> str:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=math.inf)


def _fixes(config: Config, *, with_aws: bool) -> list[str]:
    """Those that would run and can change a cluster, each by one name."""
    second_names = {spec.stored_as for spec in BUILT_IN if spec.stored_as != spec.name}
    acting = [spec for spec in BUILT_IN if (spec.sweeps or spec.workflow) and spec.name not in second_names]
    return [spec.name for spec in acting if spec.is_configured(config) and (with_aws or not spec.needs_aws(config))]

"""What the user should know and do, once the files are written."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from fleetmend.cli.init.addresses import looks_private
from fleetmend.cli.init.answers import Deployment
from fleetmend.cli.init.clusters import Cluster, Secret
from fleetmend.cli.init.folder import CONFIG, SAMCONFIG
from fleetmend.cli.place import flags_of
from fleetmend.core.config_source import ONLY_WHEN_NAMED
from fleetmend.core.wording import listed

_MORE = "See docs/deploying.md#naming-the-clusters."
_ON_HOSTS = {
    "etcd": f"Give each etcd member's instance the SSM agent and the tag fleetmend:etcd=default. {_MORE}",
    "salt": "Give each Salt master's instance the SSM agent, the tag fleetmend:salt=master and the engine in "
    f"samplecfg/salt. {_MORE}",
}


class Step(TypedDict):
    """One thing to do next. A shell takes each command as it is."""

    text: str
    commands: list[str]


def whereabouts(cluster: Cluster) -> str:
    if cluster.address:
        return f"{cluster.title} at {cluster.address}"
    if ssh := cluster.entry.get("ssh"):
        return f"{cluster.title} on {listed(ssh['hosts'])}, over SSH and with sudo"
    return f"{cluster.title} on {'this host' if cluster.entry.get('local') else 'the instances that you tag'}"


def notes(deployment: Deployment | None, clusters: Sequence[Cluster], environ: Mapping[str, str]) -> list[str]:
    found = [note for cluster in clusters for note in cluster.notes]
    for system, variable in ONLY_WHEN_NAMED.items():
        if environ.get(variable) and all(cluster.system != system for cluster in clusters):
            found.append(f"{variable} is set, but counts only if you name {system} among the clusters.")
    if deployment is None:
        if os.path.exists(SAMCONFIG):
            found.append(f"This config is not for a stack, so do not deploy it with the {SAMCONFIG} that is here.")
    elif deployment.network.subnets:
        found.append("The subnets need NAT or VPC endpoints to reach AWS. See docs/deploying.md#the-network.")
    elif private := [cluster.address for cluster in clusters if cluster.address and looks_private(cluster.address)]:
        found.append(
            f"The functions will run outside any VPC, from where they are unlikely to reach {listed(private)}. "
            f"Set SubnetIds and SecurityGroupIds in {SAMCONFIG}."
        )
    return found


def steps_without_aws(clusters: Sequence[Cluster]) -> list[Step]:
    flags = flags_of(stack=None, config=str(CONFIG))
    values = [str(value) for cluster in clusters for value in cluster.entry.values()]
    variables = [value.removeprefix("env:") for value in values if value.startswith("env:")]
    needs = f" Each command needs {listed(variables)} in its environment." if variables else ""
    return [
        Step(
            text=f"Check that it reaches everything, and see what it would do.{needs}",
            commands=[f"fleetmend doctor {flags}", f"fleetmend plan {flags}"],
        ),
        Step(text="Keep it running. It only reports at first:", commands=[f"fleetmend serve {flags}"]),
        Step(text=f"When you trust a fix, give it `mode: apply` in {CONFIG}.", commands=[]),
    ]


def steps_for_a_stack(deployment: Deployment, clusters: Sequence[Cluster]) -> list[Step]:
    flags = flags_of(stack=deployment.stack, config=None, region=deployment.region)
    steps = [_storing(cluster, deployment.region) for cluster in clusters if cluster.secrets]
    steps += [Step(text=_ON_HOSTS[cluster.system], commands=[]) for cluster in clusters if cluster.system in _ON_HOSTS]
    steps.append(Step(text="Deploy the stack. It only reports at first:", commands=["sam build && sam deploy"]))
    if any("aws_role" in cluster.entry for cluster in clusters):
        text = "Bind the stack's roles to Vault's AWS login. See docs/deploying.md#the-roles."
        steps.append(Step(text=text, commands=[]))
    if deployment.email:
        steps.append(Step(text=f"Confirm the subscription that AWS mails to {deployment.email}.", commands=[]))
    return [
        *steps,
        Step(
            text="Check the stack, and see what it would do:",
            commands=[f"fleetmend doctor {flags} --deep", f"fleetmend plan {flags}"],
        ),
        Step(text=f"When you trust a fix, give it `mode: apply` in {CONFIG}, and deploy again.", commands=[]),
    ]


def _storing(cluster: Cluster, region: str) -> Step:
    text = f"Store what the functions need for {cluster.title}."
    if "token" in cluster.entry:
        text += f" If the token is your own, first replace it with one made from samplecfg/{cluster.system}-policy.hcl."
    return Step(text=text, commands=[_store_command(secret, region) for secret in cluster.secrets])


def _store_command(secret: Secret, region: str) -> str:
    """The value goes by standard input, so it shows neither in the shell's history nor in a list of processes."""
    create = (
        f"aws secretsmanager create-secret --region {region} \\\n"
        f"  --name {secret.name} --secret-string file:///dev/stdin"
    )
    if isinstance(secret.source, Path):
        return f"{create} \\\n  < {shlex.quote(str(secret.source))}"
    return f'printf %s "${secret.source}" |\n  ' + create.replace("\n", "\n  ")

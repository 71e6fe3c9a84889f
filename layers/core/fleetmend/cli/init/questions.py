"""The five questions. A flag answers one; with no terminal, its default does."""

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from fleetmend.cli import render
from fleetmend.cli.init import answers
from fleetmend.cli.init.answers import Deployment
from fleetmend.cli.init.clusters import Cluster, cluster_of
from fleetmend.cli.init.folder import require_checkout
from fleetmend.core.config_source import ONLY_WHEN_NAMED, VARIABLES
from fleetmend.core.errors import UsageError
from fleetmend.systems.aws import Aws

T = TypeVar("T")

_ONLY_FOR_A_STACK = ("region", "stack", "network", "boundary", "email", "role_path", "existing_table")


@dataclass(frozen=True, kw_only=True)
class Question:
    """`prompt` is the word before the cursor, and also the name of the flag."""

    prompt: str
    text: str


_REGION = Question(
    prompt="region", text="In which AWS region should the stack run? Answer none to use fleetmend without AWS."
)
_CLUSTERS = Question(
    prompt="clusters",
    text="Which clusters should it look after? Name any of consul, nomad, vault, etcd and salt. An address comes "
    "from the tool's own variable, or from you, as in nomad=https://nomad.internal:4646.",
)
_CLUSTERS_WITHOUT_AWS = Question(
    prompt="clusters",
    text=f"{_CLUSTERS.text} etcd and Salt are reached over SSH, as in etcd=etcd1,etcd2,etcd3. The word salt alone "
    "means that this host is the master.",
)
_NETWORK = Question(
    prompt="network",
    text="Are the clusters in a private network? Then give the ids of the subnets and security groups in which the "
    "functions should run, as in subnet-0a1b2c3d sg-0a1b2c3d.",
)
_BOUNDARY = Question(
    prompt="boundary", text="Does your account require a permissions boundary on new roles? Then give the policy's ARN."
)
_EMAIL = Question(prompt="email", text="Which email address should get the notifications and alarms?")


def interview(args: Namespace, environ: Mapping[str, str]) -> tuple[Deployment | None, list[Cluster]]:
    """There is no deployment for somebody without AWS."""
    asker = _Asker(args)
    for_a_stack = [f"--{name.replace('_', '-')}" for name in _ONLY_FOR_A_STACK if getattr(args, name) is not None]
    if args.no_aws and for_a_stack:
        raise UsageError(f"{for_a_stack[0]} is for a stack, so it does not go with --no-aws")

    # A mistake in a flag shows before the first question.
    stack = asker.flag("stack", answers.read_stack_name, default="fleetmend")
    role_path = asker.flag("role_path", answers.read_role_path, default="/")
    existing_table = asker.flag("existing_table", answers.read_table_name)
    asker.flag("network", answers.read_network)
    asker.flag("boundary", answers.read_boundary)
    asker.flag("email", answers.read_email)

    region = "" if args.no_aws else _region(asker, for_a_stack)
    clusters = _clusters(asker, environ, in_stack=bool(region))
    if not region:
        return None, clusters
    deployment = Deployment(
        stack=stack,
        region=region,
        network=asker.ask(_NETWORK, answers.read_network, default="none"),
        boundary=asker.ask(_BOUNDARY, answers.read_boundary, default="none"),
        email=asker.ask(_EMAIL, answers.read_email, default="none"),
        role_path=role_path,
        existing_table=existing_table,
    )
    return deployment, clusters


def _region(asker: "_Asker", for_a_stack: list[str]) -> str:
    def read(text: str) -> str:
        if not text:
            raise UsageError("no AWS region is set. Give one, such as eu-west-1.")
        region = answers.read_region(text)
        if region:
            require_checkout()
        elif for_a_stack:
            raise UsageError(f"{for_a_stack[0]} is for a stack, which needs a region, such as eu-west-1")
        return region

    aws = Aws()  # It reads the variables and AWS's config file, and calls nothing.
    default = asker.args.region or aws.session.region_name or ("" if aws.is_set_up or for_a_stack else "none")
    return asker.ask(_REGION, read, default=default)


def _clusters(asker: "_Asker", environ: Mapping[str, str], *, in_stack: bool) -> list[Cluster]:
    def read(text: str) -> list[Cluster]:
        named = answers.read_systems(text)
        return [cluster_of(system, place, environ, in_stack=in_stack) for system, place in named.items()]

    found = [system for system, variables in VARIABLES.items() if environ.get(variables["address"], "").strip()]
    default = " ".join(system for system in found if system not in ONLY_WHEN_NAMED)
    return asker.ask(_CLUSTERS if in_stack else _CLUSTERS_WITHOUT_AWS, read, default=default)


class _Asker:
    """Gets each answer from its flag, or else from the terminal, or else from its default."""

    def __init__(self, args: Namespace) -> None:
        self.args = args
        self._may_ask = not args.yes and not args.json and sys.stdin is not None and sys.stdin.isatty()

    def flag(self, name: str, read: Callable[[str], T], *, default: str = "") -> T:
        given = getattr(self.args, name)
        try:
            return read(default if given is None else given.strip())
        except UsageError as error:
            raise UsageError(f"--{name.replace('_', '-')}: {error}") from None

    def ask(self, question: Question, read: Callable[[str], T], *, default: str) -> T:
        if not self._may_ask or getattr(self.args, question.prompt) is not None:
            return self.flag(question.prompt, read, default=default)
        out = render.console()
        render.say(out, question.text)
        while True:
            try:
                typed = input(f"  {question.prompt} [{default}]: " if default else f"  {question.prompt}: ")
                answer = read(typed.strip() or default)
            except KeyboardInterrupt:
                out.print()
                raise
            except EOFError:
                out.print()
                raise UsageError("the input ended before the last answer. Nothing was written.") from None
            except UnicodeDecodeError:
                render.say(out, "That is not text. Type it again.", indent=2, style="red")
            except UsageError as error:
                render.say(out, f"That will not do: {error}", indent=2, style="red")
            else:
                out.print()
                return answer

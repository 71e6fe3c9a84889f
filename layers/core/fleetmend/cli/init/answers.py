"""What init is told, and how each answer is read. No error repeats an answer, since a secret may be pasted anywhere."""

import re
from dataclasses import dataclass

from fleetmend.core.errors import UsageError

SYSTEMS = {"consul": "Consul", "nomad": "Nomad", "vault": "Vault", "etcd": "etcd", "salt": "Salt"}
"""By the config's key, the name that a sentence uses."""
ON_HOSTS = ("etcd", "salt")
"""These are reached through their hosts, and have no address."""
LONGEST_STACK_NAME = 47
"""The names of the stack's rules begin with it, and stop at 64 characters."""
MOST_SUBNETS = 16
MOST_GROUPS = 5


@dataclass(frozen=True, kw_only=True)
class Network:
    """Where the functions run. With no subnets, that is outside any VPC."""

    subnets: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """All that is known of the stack, apart from its clusters. An empty text means none."""

    stack: str
    region: str
    network: Network
    boundary: str
    email: str
    role_path: str
    existing_table: str


def is_none(text: str) -> bool:
    return text.lower() in ("", "none", "no", "n")


def _matching(text: str, pattern: str, expected: str) -> str:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise UsageError(f"expected {expected}")
    return text


def read_region(text: str) -> str:
    return "" if is_none(text) else _matching(text, r"[a-z]{2,4}(-[a-z]+)+-\d", "a region such as eu-west-1, or none")


def read_stack_name(text: str) -> str:
    _matching(text, r"[A-Za-z][A-Za-z0-9-]*", "a name that begins with a letter, and has only letters, digits and -")
    if len(text) > LONGEST_STACK_NAME:
        raise UsageError(
            f"the name may have {LONGEST_STACK_NAME} characters at most, because the names of the stack's rules "
            "begin with it. Choose a shorter one."
        )
    if text.lower().startswith(("aws", "amazon", "amzn")):
        raise UsageError(
            "the name may not begin with aws, amazon or amzn, because AWS refuses such names for the stack's "
            "SSM documents. Choose another."
        )
    return text


def read_boundary(text: str) -> str:
    expected = "a policy's ARN, such as arn:aws:iam::111122223333:policy/boundary, or none"
    return "" if is_none(text) else _matching(text, r"arn:aws[a-z-]*:iam::(\d{12}|aws):policy/[\w+=,.@/-]+", expected)


def read_email(text: str) -> str:
    expected = "one address, such as ops@example.com, or none"
    return "" if is_none(text) else _matching(text, r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(\.[\w-]+)+", expected)


def read_role_path(text: str) -> str:
    return _matching(text, r"/([\w+=,.@-]+/)*", "a path that begins and ends with /, such as /platform/")


def read_table_name(text: str) -> str:
    expected = "the name of a table that a fleetmend stack made, such as prod-Table-1A2B3C4D5E6F"
    return text and _matching(text, r"[\w.-]+-Table(-[\w.-]+)?", expected)


def read_network(text: str) -> Network:
    if is_none(text):
        return Network()
    ids = list(dict.fromkeys(text.replace(",", " ").split()))
    for each in ids:
        _matching(each, r"(subnet|sg)-([0-9a-f]{8}|[0-9a-f]{17})", "ids such as subnet-0a1b2c3d sg-0a1b2c3d, or none")
    subnets = tuple(each for each in ids if each.startswith("subnet-"))
    groups = tuple(each for each in ids if each.startswith("sg-"))
    if subnets and not groups:
        raise UsageError("functions in subnets need a security group too. Add its id, which begins with sg-.")
    if groups and not subnets:
        raise UsageError("a security group needs subnets too. Add their ids, which begin with subnet-.")
    if len(subnets) > MOST_SUBNETS or len(groups) > MOST_GROUPS:
        raise UsageError(f"Lambda takes at most {MOST_SUBNETS} subnets and {MOST_GROUPS} security groups")
    return Network(subnets=subnets, groups=groups)


def read_systems(text: str) -> dict[str, str]:
    """Reads `consul, nomad=ADDRESS etcd=HOST,HOST`. Gives each system with what follows its `=`, if anything does."""
    names = "|".join(SYSTEMS)
    systems: dict[str, str] = {}
    for word in re.split(rf"\s+|,(?=(?:{names})(?:[=,\s]|$))", text, flags=re.IGNORECASE):
        name, _, place = word.strip(",").partition("=")
        name = name.lower()
        if name in systems:
            raise UsageError(f"{name} is named twice. Name one cluster here, and add the others to the config later.")
        if name in SYSTEMS:
            systems[name] = place
        elif word.strip(","):
            raise UsageError(f"expected any of {', '.join(SYSTEMS)}, each alone or as in nomad=https://HOST:4646")
    if not systems:
        raise UsageError("name at least one, such as consul=https://consul.internal:8501, or etcd")
    return systems

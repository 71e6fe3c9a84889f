"""What differs from one simulated cluster to the next, and stays so for its whole life."""

from dataclasses import dataclass

from fleetmend.core.config import Config

VAULT = "Vault"
ETCD = "etcd"
FIXES = {VAULT: "vault-peers", ETCD: "etcd-members"}
BY_ADDRESS = "by address"
BY_OWN_NAME = "by a name that goes with its host"
BY_FIXED_NAME = "by a name that moves to the replacement"
NAMINGS = (BY_ADDRESS, BY_OWN_NAME, BY_FIXED_NAME)
LABELS = ("random", "an instance id", "fixed")
"""What a node calls itself. In Vault that is its id too."""
GRACE = 600
VAULT_ACCESS = {"address": "http://vault:8200", "token": "simulated"}


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The defaults are the plain case."""

    system: str = VAULT
    size: int = 3
    naming: str = BY_ADDRESS
    label: str = "random"
    names_linger: bool = False
    """Whether a name still leads to its last address while its host is down."""
    keeps_disks: bool = False
    """Whether a replacement may get the old disk, and with it the old id."""
    learners: bool = False
    """Whether a new member of etcd begins as one."""
    in_reach: bool = True
    """Whether the caller can reach each Vault node at its own address."""
    removes: bool = True
    """False stands for etcd's `members: report`, which is for clusters that keep their disks."""

    @classmethod
    def draw(cls, random, system):
        keeps_disks = random.random() < (0.5 if system == VAULT else 0.15)
        return cls(
            system=system,
            size=random.choice((3, 3, 5)),
            naming=random.choice(NAMINGS),
            label=random.choice(LABELS),
            names_linger=random.random() < 0.4,
            keeps_disks=keeps_disks,
            learners=random.random() < 0.5,
            in_reach=system == ETCD or random.random() < 0.6,
            removes=system == VAULT or not keeps_disks,
        )

    @property
    def fix(self):
        return FIXES[self.system]

    def config(self):
        if self.system == VAULT:
            return Config(grace=GRACE, vault=[VAULT_ACCESS])
        return Config(grace=GRACE, etcd=[{"members": "remove" if self.removes else "report"}])

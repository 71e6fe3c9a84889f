"""What differs from one simulated fleet to the next, and stays so for its whole life."""

from dataclasses import dataclass, replace

from fleetmend.core.config import Config
from lab.simulation.peers.setup import ETCD, VAULT, VAULT_ACCESS

STACK = "fleetmend"
HOOK = "fleetmend-drain"
JOIN_HOOK = "fleetmend-join"
OUR_GROUPS = "prod-*"
FUNCTION_TIMEOUT = 180
JOIN_TIMEOUT = 200
CAP = 2
CAP_WINDOW = 3600
NOMAD = "Nomad"
CONSUL = "Consul"
LAYOUTS = ("Nomad alone", "Consul alone", "shared servers", "separate servers")
"""With both systems, every host that is no Consul server runs a Consul client."""


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The defaults are the plain case."""

    layout: str = "Nomad alone"
    peers: str = ""
    """Vault or etcd, if the hosts of the first group of servers run one of those too."""
    servers: int = 3
    clients: int = 3
    zones: int = 1
    group_for_each_zone: bool = False
    """Whether the servers have that. The clients' groups span the zones."""
    old_nomad: bool = False
    """It cannot prune or hand over, and ends a drain when tasks are told to stop."""
    old_consul: bool = False
    """It cannot hand over."""
    management_token: bool = True
    agent_write: bool = True
    """Whether the Consul token has the right that a leave needs."""
    servers_in_reach: bool = True
    """Whether a function can call each server at its own address."""
    clients_in_reach: bool = True
    """The same for Consul's clients."""
    consul_restarts: bool = False
    """Whether a supervisor starts an agent again that has left."""
    autopilot_cleans_up: bool = True
    servers_run_work: bool = False
    """Whether they run a Nomad client, and have services in Consul."""
    hooked: bool = True
    """Whether the groups have our terminate hook."""
    launch_hook: bool = False
    second_hook: bool = False
    """Whether they have somebody else's too."""
    heartbeat_timeout: int = 300
    warm_pool: bool = False
    follows_latest: bool = True
    mode: str = "apply"
    drain_deadline: int = 240
    batch: int = 1
    surge: int | None = None
    min_voters: int | None = None
    abandon: bool = False

    @classmethod
    def draw(cls, random, choices):
        """`choices` narrow some fields."""

        def sometimes(share):
            return random.random() < share

        zones = random.choice((1, 2, 3, 3))
        servers_in_reach = sometimes(0.8)
        drawn = cls(
            layout=random.choice((*LAYOUTS, "shared servers")),
            servers=random.choice((3, 3, 3, 5)),
            clients=random.choice((2, 3, 4)),
            zones=zones,
            group_for_each_zone=zones == 3 and sometimes(0.35),
            old_nomad=sometimes(0.3),
            old_consul=sometimes(0.4),
            management_token=sometimes(0.8),
            agent_write=sometimes(0.75),
            servers_in_reach=servers_in_reach,
            clients_in_reach=servers_in_reach and sometimes(0.7),
            consul_restarts=sometimes(0.4),
            autopilot_cleans_up=sometimes(0.7),
            servers_run_work=sometimes(0.25),
            hooked=sometimes(0.8),
            launch_hook=sometimes(0.5),
            second_hook=sometimes(0.3),
            heartbeat_timeout=random.choice((30, 300, 300)),
            warm_pool=sometimes(0.4),
            follows_latest=sometimes(0.7),
            mode="plan" if sometimes(0.04) else "apply",
            drain_deadline=random.choice((120, 240, 400)),
            batch=random.choice((1, 1, 2)),
            surge=random.choice((None, 1, 2)),
            min_voters=random.choice((None, None, 3)),
            abandon=sometimes(0.5),
        )
        return replace(drawn, **{name: random.choice(values) for name, values in choices.items()})

    @property
    def systems(self):
        return (*self.systems_with_clients, self.peers) if self.peers else self.systems_with_clients

    @property
    def systems_with_clients(self):
        return {"Nomad alone": (NOMAD,), "Consul alone": (CONSUL,)}.get(self.layout, (NOMAD, CONSUL))

    def config(self):
        nomad = {"address": "http://nomad:4646", "drain_deadline": self.drain_deadline, "min_voters": self.min_voters}
        nomad |= {"management_token": "management"} if self.management_token else {}
        consul = {"name": "dc1", "address": "http://consul:8500", "min_voters": self.min_voters}
        consul |= {"zombies": {"agent_networks": ["10.0.0.0/16"]}}
        timeouts = {"join_timeout": JOIN_TIMEOUT, "place_timeout": 100, "drain_timeout": 200}
        peers = {"min_voters": self.min_voters, "joins_unattended": True}
        return Config(
            stack=STACK,
            nomad=[nomad] if NOMAD in self.systems else [],
            consul=[consul] if CONSUL in self.systems else [],
            vault=[peers | VAULT_ACCESS] if self.peers == VAULT else [],
            etcd=[peers | {"members": "remove"}] if self.peers == ETCD else [],
            roll={"batch": self.batch, "surge": self.surge, **timeouts},
            join={"timeout": JOIN_TIMEOUT, "abandon": self.abandon},
            fixes={"host-join": {"limits": {"count": CAP, "share": 0, "window": CAP_WINDOW}}},
        )

    def environment(self):
        return {
            "FLEETMEND_MODE": self.mode,
            "FLEETMEND_STACK": STACK,
            "FLEETMEND_HOOK": HOOK,
            "FLEETMEND_JOIN_HOOK": JOIN_HOOK,
            "FLEETMEND_GROUPS": OUR_GROUPS,
            "FLEETMEND_MACHINE": "arn:aws:states:us-east-1:123456789012:stateMachine:fleetmend-workflows",
            "FLEETMEND_TOPIC": "",
        }

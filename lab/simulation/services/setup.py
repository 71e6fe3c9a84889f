"""What fleetmend is told about a world, which is not always all of it."""

from dataclasses import dataclass

from fleetmend.core.config import Config
from lab.simulation.services.world import NOMAD

CONSUL = "http://consul:8500"


@dataclass(frozen=True)
class Setup:
    """The choices of the person who wrote the config."""

    kubernetes: tuple[str, ...]
    """The clusters that it names."""
    nomad: bool = True
    pod_networks: bool = True
    exclusive: bool = False
    agent_networks: bool = True
    critical_for: float | None = None

    @classmethod
    def draw(cls, random, world):
        """`exclusive` is a promise, so it is set only where it is true."""
        every = tuple(world.clusters)
        named = random.choice((every, every, every, every, every[:-1], ()))
        return cls(
            kubernetes=named,
            nomad=random.random() < 0.9,
            pod_networks=random.random() < 0.85,
            exclusive=named == every and random.random() < 0.5,
            agent_networks=random.random() < 0.9,
            critical_for=random.choice((None, None, None, 0, 100)),
        )

    def names(self, cluster):
        return self.nomad if cluster == NOMAD else cluster in self.kubernetes

    def config(self, world):
        kubernetes = [
            {
                "kubeconfig": cluster,
                "pod_networks": [f"{world.networks[cluster]}.0/24"] if self.pod_networks else [],
                "exclusive": self.exclusive,
            }
            for cluster in self.kubernetes
        ]
        agent_networks = ["192.168.0.0/16"] if self.agent_networks else []
        zombies = {"critical_for": self.critical_for, "agent_networks": agent_networks}
        return Config(
            consul=[{"address": CONSUL, "kubernetes": kubernetes, "zombies": zombies}],
            nomad=[{"address": "nomad"}] if self.nomad else [],
        )

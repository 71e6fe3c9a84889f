"""etcd's members, with real certificates: `plan(*members(wanted=files("new")))`."""

from fleetmend.core.config import EtcdCluster
from fleetmend.core.hosts import Instance
from fleetmend.core.model import new_run
from fleetmend.fixes.etcd import plan as planner
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.systems.etcd import Admission, Handshake, Member, Side
from lab.simulation.etcd import pki
from tests.unit.builders import NOW

NAMES = ("a", "b", "c")
"""The first one leads."""
SETTINGS = {"files": {"cert": "/c", "key": "/k", "ca": "/a"}}


def files(issuer="old", trusts=(), serial=1):
    """A certificate of the CA named `issuer`, and a CA file with those that it `trusts`. A new `serial` renews it."""
    return pki.material(**pki.files(pki.Leaf(issuer, 0, serial), *trusts))


def member(name, live=None, wanted=None, healthy=True, stale=False, handshake="accepted", voters=NAMES, **peers):
    """`live` is installed and `wanted` is Puppet's. `stale` says that the CA file is newer than the process.

    `peers_on_live` and `peers_on_wanted` are what the other members do with these certificates.
    """
    live = live or files()
    side = Side(live, wanted or live, served=live.chain, handshake=handshake, stale=stale)
    admission = Admission(*(Handshake(peers.get(f"peers_on_{which}", "accepted")) for which in ("live", "wanted")))
    return Member(
        instance=Instance(name, "running"),
        process=f"process-{name}",
        digest=f"digest-{name}",
        problems=[],
        sides={"client": side, "peer": side},
        healthy=healthy,
        status={"header": {"member_id": name}, "leader": NAMES[0], "raftIndex": 10},
        roster=[{"ID": voter} for voter in voters],
        admissions={other: admission for other in voters if other != name},
    )


def members(names=NAMES, **alike):
    return [member(name, **{"voters": names} | alike) for name in names]


def plan(*seen, state=None, after=0, dependants=(), **settings):
    config = EtcdCluster(**SETTINGS | settings)
    cluster = SeenCluster(now=NOW + after, config=config, run=new_run(NOW), members=seen, dependants=dependants)
    return planner.plan(state, cluster)


def named(steps):
    return [f"{step.name} {step.target}" for step in steps or ()]

"""What a drain sees: `drain(client("c1", jobs=["web"]), notice="spot")`. The first host is the one that leaves."""

import zlib
from typing import NamedTuple

import pytest

from fleetmend.core.hosts import Instance
from fleetmend.core.model import DONE, Hook, Request
from fleetmend.core.values import stamp
from fleetmend.fixes.consul.participant import ConsulView
from fleetmend.fixes.consul.presence import CRITICAL_CHECK, REASON, Agent, Presence
from fleetmend.fixes.lifecycle.drain import outcomes
from fleetmend.fixes.lifecycle.drain.plan import plan
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.nomad.participant import NomadView
from fleetmend.fixes.nomad.region import Cluster, Host
from fleetmend.fixes.shared.raft import Raft, Seat
from fleetmend.systems.capacity import Capacity, GroupHost
from fleetmend.systems.consul.catalog import NODE_MAINTENANCE
from fleetmend.systems.gossip import Member, Peer
from tests.unit.builders import NOW

RUN = "20270115T080000Z-00000001"
OUR_LABEL = f"fleetmend nomad-drain, run {RUN}"
HOOK = Hook(group="nomad", name="fleetmend-drain", token="token")
SCALE_IN = {"notice": "leaving", "noticed": NOW, "hook": HOOK, "trigger": "event"}
SPOT = {"notice": "spot", "noticed": NOW, "trigger": "event"}
BY_HAND = {}


class HostAndPeer(NamedTuple):
    """A host, and its server's seat in raft."""

    host: Host
    peer: Peer | None = None


def _instance(name, exempt=False):
    tags = {"fleetmend": "ignore"} if exempt else {}
    return Instance(f"i-{zlib.crc32(name.encode()):08x}", "running", f"address-{name}", tags=tags)


def server(name, leader=False, gossip="alive", autopilot=True, seated=True, voter=True, exempt=False, version="1.9.0"):
    instance = _instance(name, exempt)
    member = Member(name, name, instance.address, gossip, {"build": version})
    peer = Peer(name, instance.address, voter, leader, autopilot) if seated else None
    return HostAndPeer(Host(instance, server=member), peer)


def client(name="c1", jobs=(), stopping=(), eligible=True, drain=None, label=OUR_LABEL, forced_in=None, **host):
    """`drain` is the status of its last drain. `stopping` are jobs whose allocation has been told to stop."""
    node = {"ID": name, "Name": name, "Status": "ready", "Drain": drain == "draining"}
    node["SchedulingEligibility"] = "eligible" if eligible and drain in (None, "canceled") else "ineligible"
    node["LastDrain"] = drain and {"StartedAt": "then", "Status": drain, "Meta": {"message": label}}
    node["DrainStrategy"] = forced_in and {"Deadline": forced_in * 10**9, "ForceDeadline": stamp(NOW + forced_in)}
    desired = dict.fromkeys(jobs, "run") | dict.fromkeys(stopping, "stop")
    allocations = [{"Namespace": "default", "JobID": job, "DesiredStatus": status} for job, status in desired.items()]
    return HostAndPeer(Host(_instance(name, host.pop("exempt", False)), node=node, allocations=allocations, **host))


def unjoined(name="stranger"):
    return HostAndPeer(Host(_instance(name)))


def consul(*names, down=(), released=()):
    """A Consul raft on the hosts of these names. The last leads."""
    seats = [
        Seat(
            id=name,
            address=f"address-{name}",
            leader=name == names[-1],
            released=name in released,
            doubt="does not answer" if name in down else "",
        )
        for name in names
    ]
    return [ConsulView(Raft("consul", "dc1", seats), {_instance(name).id: _instance(name) for name in names})]


def datacenter(*servers, clients=(), down=(), withdrawn="", status="alive", meta=None, min_voters=None):
    """Like `consul`, with an agent on each host.

    `withdrawn` (`maintenance` or `check`), `status` and `meta` describe the first client, or else the first server.
    """
    (raft_view,) = consul(*servers or ("k1",), down=down)
    withdrawals = {"maintenance": {NODE_MAINTENANCE: {"Notes": REASON}}, "check": {CRITICAL_CHECK: {}}, "": {}}
    presences = {}
    for name in (*clients, *servers):
        is_first = not presences
        tags = {"role": "consul" if name in servers else "node"}
        agent = Agent(
            member=Member(name, name, _instance(name).address, status if is_first else "alive", tags),
            meta=(meta or {}) if is_first else {},
            checks={"serfHealth": {"Status": "passing"}} | withdrawals[withdrawn if is_first else ""],
        )
        presences[_instance(name).id] = Presence(agent=agent)
    instances = {_instance(name).id: _instance(name) for name in (*clients, *servers)}
    return [ConsulView(raft_view.raft, instances, min_voters, presences=presences)]


def group(desired, *staying, leaving=(), new=()):
    """An Auto Scaling group of the hosts of these names. Those that are `new` run a later image."""
    hosts = {
        _instance(name).id: GroupHost(("lt-1", "2" if name in new else "1"), stays=name in staying)
        for name in (*staying, *leaving)
    }
    return Capacity("servers", desired, hosts)


def cluster(*hosts, released=(), silent=(), name="default"):
    """If none of them is a server, one leads elsewhere."""
    servers = [built for built in hosts if built.host.server] or [server("elsewhere", leader=True)]
    return Cluster(
        members={built.host.name: built.host.server for built in servers},
        peers=[built.peer for built in servers if built.peer],
        hosts={built.host.instance.id: built.host for built in hosts},
        departing={name: {"at": NOW, "released": True} for name in released},
        silent=silent,
        name=name,
    )


def drain(leaving, *others, request=SCALE_IN, state=None, after=0, running=None, released=(), silent=(), **seen):
    """Plans `after` seconds from NOW. With a `problem`, or with no `region`, nothing of Nomad is seen.

    `consul` are the other clusters' views, and `consul_problem` says why Consul is silent.
    """
    instance = leaving.host.instance.id
    region = seen.pop("region", "default")
    views = seen.pop("consul", [])
    if region and not seen.get("problem"):
        nomad = cluster(leaving, *others, released=released, silent=silent, name=region)
        seen |= {"nomad": nomad, "host": leaving.host, "drained_node": leaving.host.node}
        views = [NomadView(nomad, seen.pop("min_voters", None)), *views]
    if problem := seen.pop("consul_problem", ""):
        seen["silent"] = {"consul/dc1": problem}
    found = DrainSeen(
        now=NOW + after,
        instance=instance,
        request=Request(**{"mode": "apply", "instance_ids": [instance]} | request),
        drain_deadline=900,
        running={f"default/{job}": counts for job, counts in (running or {}).items()},
        region=region,
        views=views,
        tagged_exempt=leaving.host.instance.ignored,
        **{"run": RUN} | seen,
    )
    return plan(state, found)


def state_after(decision, outcome=DONE):
    """The state once the engine has taken the decision's steps."""
    state = decision.state
    for step in decision.steps:
        state = outcomes.after(state, step, outcome, NOW)
    return state


def scenarios(table):
    return pytest.mark.parametrize(("decide", "expected"), table.values(), ids=table.keys())


def summary(decision):
    """The phase, the status and each step, in one line."""
    steps = "".join(f", {step.name}" for step in decision.steps)
    return f"{decision.state.phase if decision.state else 'no work'}: {decision.status}{steps}"

"""etcd's members, with real certificates: `plan(*members(wanted=files("new")))`."""

from functools import cache

import trustme
from cryptography import x509

from fleetmend.core.hosts import Instance
from fleetmend.fixes.etcd_roll import Seen
from fleetmend.systems.certificates import public_key
from fleetmend.systems.etcd import Material, Member, Side
from tests.unit.builders import NOW, build

NAMES = ("a", "b", "c")
"""The first one leads."""


@cache
def _authority(name):
    return trustme.CA()


def _certificate(blob):
    return x509.load_pem_x509_certificate(blob.bytes())


@cache
def files(issuer="old", trusts=None, serial=1):
    """A certificate of the CA named `issuer`, and a CA file with those that it `trusts`. A new `serial` renews it."""
    leaf = _certificate(_authority(issuer).issue_cert("etcd.internal").cert_chain_pems[0])
    return Material([leaf], public_key(leaf), [_certificate(_authority(ca).cert_pem) for ca in trusts or [issuer]])


def member(name, live=None, wanted=None, healthy=True, stale=False, handshake="accepted", voters=NAMES):
    """`live` is installed and `wanted` is Puppet's. `stale` says that the CA file is newer than the process."""
    live = live or files()
    side = Side(live, wanted or live, served=live.chain, handshake=handshake, stale=stale)
    return Member(
        instance=Instance(name, "running"),
        process=f"process-{name}",
        digest=f"digest-{name}",
        problems=[],
        sides={"client": side, "peer": side},
        healthy=healthy,
        status={"header": {"member_id": name}, "leader": NAMES[0], "raftIndex": 10},
        roster=[{"ID": voter} for voter in voters],
    )


def members(names=NAMES, **alike):
    return [member(name, **{"voters": names} | alike) for name in names]


def plan(*seen, state=None, after=0, mode="plan", **settings):
    """In plan mode, all of the steps that remain."""
    config = {"etcd": [{"files": {"cert": "/c", "key": "/k", "ca": "/a"}} | settings]}
    return build("etcd-restart", config, state, mode=mode).plan(Seen(NOW + after, state or {}, members=seen))

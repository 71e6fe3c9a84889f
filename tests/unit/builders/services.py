"""Consul's service entries and their witnesses: `plan(critical("old", pod="web-0"), pods={"web-1": "10.9.0.1"})`."""

import json
from functools import partial
from types import SimpleNamespace

from fleetmend.core.pods import Pod, Pods
from fleetmend.fixes.consul.workloads import Allocations, Workloads
from fleetmend.fixes.consul.zombies import Seen, _spell
from fleetmend.systems.consul.catalog import read_entries
from tests.unit.builders import NOW, build

NODE = "k8s-1-virtual"
ALLOCATION = "0a1b2c3d-0000-4000-8000-000000000000"
TASK = f"_nomad-task-{ALLOCATION}-work-web"
"""The id under which Nomad registers that allocation's service."""


def entry(status, instance, service="web", address="10.9.0.2", node=NODE, pod="", checks=None, **fields):
    """As Consul's health endpoint gives it. `checks` are those of its node, by id, and `fields` the service's."""
    meta = {"pod-name": pod, "k8s-namespace": "default", "pod-uid": f"uid-{pod}"} if pod else {}
    usual = {"ID": instance, "Service": service, "Address": address, "Meta": meta, "CreateIndex": 1}
    own = {"CheckID": f"check {instance}", "ServiceID": instance, "Status": status, "ModifyIndex": 1}
    of_node = [{"CheckID": check, "ServiceID": "", "Status": state} for check, state in (checks or {}).items()]
    return {"Node": {"Node": node, "Address": "10.0.0.5"}, "Service": usual | fields, "Checks": [own, *of_node]}


critical = partial(entry, "critical")
passing = partial(entry, "passing", address="10.9.0.1")


def _read(items):
    """Through the product's own reader, so that a builder cannot make an entry that Consul could not."""
    consul = SimpleNamespace(
        config=SimpleNamespace(namespace=None),
        get=lambda path: ["all"],
        items=lambda path: [(item, json.dumps(item)) for item in items],
    )
    return read_entries(consul)[0]


def _listing(pods):
    listing = Pods()
    for name, address in pods.items():
        listing.add(Pod(f"uid-{name}", "default", name), [address], [NODE.removesuffix("-virtual")])
    return listing


def plan(*items, pods=None, allocation=None, hidden=False, problems=(), zombies=None, after=0, **request):
    """`pods` gives each running pod's address, `allocation` is Nomad's word for TASK, and `zombies` is the config.

    What is critical was first seen so `after` seconds ago.
    """
    entries = _read(items)
    allocations = Allocations({ALLOCATION: allocation} if allocation else {})
    workloads = Workloads(entries, None if pods is None else _listing(pods), allocations, homes={})
    seen = Seen(NOW, entries, unreadable=[], synthetic=[], hidden=hidden, workloads=workloads, problems=problems)
    seen.since = {_spell(found): NOW - after for found in entries if found.failing}
    config = {"consul": [{"address": "consul", "zombies": zombies or {}}]}
    return build("consul-zombies", config, **request).plan(seen)

"""Builders of what a planner sees. Each module has the parts for one kind of fix, and a `plan` that asks its planner.

Every default is the healthy or usual case, so a test names only what matters to it.
"""

from fleetmend.core.config import Config
from fleetmend.core.model import Request, new_run
from fleetmend.fixes.registry import spec_of
from lab.simulation.context import context_over
from lab.simulation.hosts.run import MemoryStore

NOW = 1_800_000_000


def build(name, config, state=None, **request):
    """The fix, with no way to reach anything. A workflow with a `state` has recalled it."""
    context = context_over(Config(**config), MemoryStore(), clock=lambda: NOW, run_id=new_run(NOW))
    (fix,) = spec_of(name).load().build(context, Request(**{"mode": "apply"} | request))
    if state:
        fix.memory.write(state)
        fix.recall()
    return fix


def steps(plan):
    return [f"{action.action} {action.target}" for action in plan.actions]


def kept(plan):
    return {skip.target: skip.reason for skip in plan.skipped}

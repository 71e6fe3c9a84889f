"""Restarts minions, and keeps a record of the restarts of the last window."""

from collections.abc import Sequence
from typing import NamedTuple

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.model import DONE, Outcome
from fleetmend.core.remote import Transport
from fleetmend.core.state import Store
from fleetmend.fixes.salt.records import Record, sheet
from fleetmend.fixes.salt.steps import RestartMinion
from fleetmend.systems.calls import each
from fleetmend.systems.salt import MINION_SCRIPT


class LastRestart(NamedTuple):
    """The last try to restart a minion."""

    at: float
    run: str = ""
    error: str = ""
    host: str = ""


def restarts_of(store: Store, cluster: str) -> dict[str, LastRestart]:
    return {name: LastRestart(**row) for name, row in sheet(store, Record.RESTARTS, cluster).read().items()}


def restart_minions(steps: Sequence[RestartMinion], cluster: str, context: Context, *, window: float) -> list[Outcome]:
    """Through the transport, because Salt is what does not work. Each host is read once more first."""
    transport = context.transport(MINION_SCRIPT)
    shown = {instance.id: instance for instance in context.provider.by_id({step.host for step in steps})}
    outcomes = each(lambda step: _objection(shown.get(step.host)) or _restart(step, transport), steps)

    now = context.clock()
    restarts = sheet(context.store, Record.RESTARTS, cluster)
    before = restarts.read()
    after = {name: row for name, row in before.items() if now - LastRestart(**row).at < window}
    for step, outcome in zip(steps, outcomes, strict=True):
        if outcome.state != "kept":
            after[step.target] = LastRestart(at=now, run=context.run_id, error=outcome.detail, host=step.host)._asdict()
    restarts.save(before, after)
    return outcomes


def _objection(host: Instance | None) -> Outcome | None:
    if host is None:
        return Outcome("kept", "EC2 no longer shows its host, which may have become exempt")
    return Outcome("kept", "its host has become exempt by fleetmend=ignore") if host.ignored else None


def _restart(step: RestartMinion, transport: Transport) -> Outcome:
    try:
        if transport.unreachable([step.host]):
            return Outcome("failed", "its SSM agent is not online in this account and region")
        transport.run(step.host, {"Marker": step.marker})
    except RemoteError as error:
        return Outcome("failed", str(error))
    return DONE

"""Deletes minions' keys, and reads back what became of each."""

from collections.abc import Sequence

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Provider
from fleetmend.core.model import DONE, Outcome
from fleetmend.fixes.salt.steps import DeleteKey
from fleetmend.systems.salt import UNUSABLE, Master


def delete_keys(steps: Sequence[DeleteKey], master: Master, *, instance: str, provider: Provider) -> list[Outcome]:
    """In one call, so with one rotation. `instance` is the master's own, and is empty if it is local."""
    try:
        if instance and any(shown.ignored for shown in provider.by_id([instance])):
            return [Outcome("refused", "the master is exempt by fleetmend=ignore")] * len(steps)
        remaining = master.delete({step.target: step.fingerprint for step in steps})
    except RemoteError as error:
        return [Outcome("unknown", f"{error}; the next wake-up lists the keys again")] * len(steps)
    return [_outcome(step, fingerprint_now=remaining.get(step.target)) for step in steps]


def _outcome(step: DeleteKey, *, fingerprint_now: str | None) -> Outcome:
    if fingerprint_now == step.fingerprint:
        return Outcome("failed", "the master still has the key")
    if fingerprint_now == UNUSABLE:
        return Outcome("kept", "its key file has gone bad")
    if fingerprint_now:
        return Outcome("kept", "another key has taken its name")
    return DONE

"""Deletes minions' keys, and reads back what became of each."""

from collections.abc import Sequence

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Provider
from fleetmend.core.model import DONE, Outcome
from fleetmend.fixes.salt.steps import DeleteKey
from fleetmend.systems.salt import ONLY_DENIED, UNUSABLE, Master


def delete_keys(steps: Sequence[DeleteKey], master: Master, *, instance: str, provider: Provider) -> list[Outcome]:
    """In one call, so with one rotation. `instance` is the master's own, and is empty unless SSM reaches it."""
    try:
        if instance and (objection := _objection_to_the_master(instance, provider)):
            return [objection] * len(steps)
        denied = {step.target: step.denied for step in steps if step.denied}
        remaining = master.delete({step.target: step.fingerprint for step in steps}, denied)
    except RemoteError as error:
        return [Outcome("unknown", f"{error}; the next wake-up lists the keys again")] * len(steps)
    return [_outcome(step, fingerprint_now=remaining.get(step.target)) for step in steps]


def _objection_to_the_master(instance: str, provider: Provider) -> Outcome | None:
    shown = provider.own([instance])
    if not shown:
        return Outcome("kept", f"EC2 does not show the master {instance}, which may be exempt")
    return Outcome("refused", "the master is exempt by fleetmend=ignore") if shown[0].ignored else None


def _outcome(step: DeleteKey, *, fingerprint_now: str | None) -> Outcome:
    if fingerprint_now == step.fingerprint:
        return Outcome("failed", "the master still has the key")
    if fingerprint_now == UNUSABLE:
        return Outcome("kept", "its key file has gone bad")
    if fingerprint_now == ONLY_DENIED:
        return Outcome("done", "a denied key of that name is still there")
    if fingerprint_now:
        return Outcome("kept", "another key has taken its name")
    return DONE

"""Keeps a burst of drains or joins from using up Parameter Store's rate, which the whole account shares."""

from fleetmend.core.context import Context
from fleetmend.core.errors import StoreError
from fleetmend.core.state import take_turn

_had_its_turn: dict[str, float] = {}
"""Until when this process keeps the parameters that it read in its last turn, by stack."""


def may_read_parameters(context: Context) -> bool:
    """One process in each second may fill its cache. That is ten reads at most, of the 40 a second that AWS allows."""
    stack, kept_for, now = context.settings.stack, context.settings.parameter_cache, context.clock()
    if not kept_for or now < _had_its_turn.get(stack, 0):
        return True
    try:
        if not take_turn(context.store, "parameters", 1, now):
            return False
    except StoreError:  # The pass reports it.
        return True
    _had_its_turn[stack] = now + kept_for
    return True

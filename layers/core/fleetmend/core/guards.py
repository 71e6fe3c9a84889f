"""The rules that stand between a plan and its actions."""

from collections.abc import Sequence

from fleetmend.core.config import Limits
from fleetmend.core.model import Action, Quorum
from fleetmend.core.state import Cell, Sheet, Store, digest
from fleetmend.core.wording import counted, span


def quorum_objection(quorum: Quorum | None, action: Action) -> str | None:
    """Why this voter may not go now."""
    if quorum is None or not quorum.leader:
        return "the cluster has no leader"
    voters = len(quorum.voters)
    healthy = sum(quorum.voters.values())
    if healthy <= voters // 2:
        return f"only {healthy} of {counted(voters, 'voter')} {'is' if healthy == 1 else 'are'} healthy"
    staying = [is_healthy for voter, is_healthy in quorum.voters.items() if voter != action.voter]
    size = voters if action.returns else len(staying)
    if sum(staying) <= size // 2:
        return f"that would leave {sum(staying)} healthy of {counted(size, 'voter')}, which is no majority"
    return None


class Cap:
    """Counts actions on weak evidence across invocations. A target that is tried twice counts once."""

    def __init__(self, store: Store, name: str, limits: Limits, now: float) -> None:
        self._limits = limits
        self._now = now
        self._sheet = Sheet(store, f"cap/{name}")
        self._single_item = Cell(store, "cap", name)
        """Where the first release counted, by whole keys. It is only read."""

    def objection(self, weak: Sequence[Action], population: int, withheld: int = 0) -> str | None:
        """`withheld` actions count too. Otherwise a silent witness could shorten a list until it fits the cap."""
        earlier = {digest(key) for key in self._recent(self._single_item.read() or {})}
        spent = (earlier | self._recent(self._sheet.read()).keys()) - {digest(action.key) for action in weak}
        # What has gone in this window still counts in the population. The 1e-9 keeps 29% of 100 from becoming 28.
        by_share = int(self._limits.share * (population + len(spent)) + 1e-9)
        allowed = max(self._limits.count, by_share)
        if len(spent) + len(weak) + withheld <= allowed:
            return None
        limit = f"at most {allowed}" if allowed else "none"
        made = f", and {counted(len(spent), 'was', 'were')} made already" if spent else ""
        silent = f" The limit also counts {withheld} more, about which a witness was silent." if withheld else ""
        return (
            f"{counted(len(weak), 'change needs', 'changes need')} your approval: "
            f"without proof, {limit} may be made in {span(self._limits.window)}{made}.{silent}"
        )

    def spend(self, weak: Sequence[Action]) -> None:
        if weak:
            before = self._sheet.read()
            self._sheet.save(before, self._recent(before) | {digest(action.key): self._now for action in weak})

    def _recent(self, spent: dict[str, float]) -> dict[str, float]:
        return {key: when for key, when in spent.items() if when > self._now - self._limits.window}

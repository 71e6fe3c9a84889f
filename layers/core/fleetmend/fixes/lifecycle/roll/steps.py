"""The steps that only a roll takes. Those by which a host leaves a cluster are its participant's."""

from dataclasses import replace

from fleetmend.core.model import Action, Json
from fleetmend.core.steps import Step


class ResizeGroup(Step):
    """Its target is the group. It is not taken if the group no longer has the sizes that the plan saw."""

    name = "resize-group"
    desired: int
    maximum: int
    seen: tuple[int, int] | None = None


class TerminateInstance(Step):
    """Its target is the instance. It is not taken if a last look finds anything that the plan did not."""

    name = "terminate-instance"
    group: str
    desired: int
    """The group's size, as the plan saw it."""
    shrink: bool = True
    node: str = ""
    """Its client, if the plan saw one."""
    unable: tuple[str, ...] = ()
    """As in `View.exit_of`."""


class SuspendRebalancing(Step):
    """Its target is the group. Its outcome is `kept` if the caller lacks the right."""

    name = "suspend-rebalancing"


class ResumeRebalancing(Step):
    """The reverse."""

    name = "resume-rebalancing"


class PurgeNode(Step):
    """Its outcome is `kept` for a client that came back or holds a CSI claim. `nomad-clients` then takes over."""

    name = "purge-node"
    node: Json


class RemoveServer(Step):
    """Takes a terminated server out of raft and the member list."""

    name = "remove-server"
    record: Json
    voter: str
    prune: bool

    def action(self) -> Action:
        return replace(super().action(), voter=self.voter)


class PruneServer(Step):
    """Its target is the member's name."""

    name = "prune-server"
    voter: str

    def action(self) -> Action:
        return replace(super().action(), voter=self.voter)


class ReplaceServer(Step):
    """A row of `fleetmend plan`, which stands for all the steps that replace one server."""

    name = "replace-server"


class ReplaceClient(Step):
    """The same for a client."""

    name = "replace-client"

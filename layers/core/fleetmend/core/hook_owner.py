"""Which lifecycle hooks are this stack's to answer."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from fleetmend.core.model import Hook, Transition
from fleetmend.core.settings import Settings

HOOK_EVENTS: Mapping[Transition, str] = {
    "terminate": "EC2 Instance-terminate Lifecycle Action",
    "launch": "EC2 Instance-launch Lifecycle Action",
}
"""The detail type of each kind of hook's event. Only a fix that takes the event answers the hook."""


@dataclass(frozen=True)
class HookOwner:
    """A stack, with its parameters `NomadHookName`, `NomadGroups` and `JoinHookName`."""

    stack: str
    hook: str
    groups: str
    join_hook: str = Settings.join_hook_name

    @classmethod
    def of(cls, settings: Settings, stack: str = "fleetmend") -> "HookOwner":
        """`stack` is for a command that runs outside one."""
        return cls(
            stack=settings.stack or stack,
            hook=settings.hook_name,
            groups=settings.hook_groups,
            join_hook=settings.join_hook_name,
        )

    def name_of(self, transition: Transition) -> str:
        return self.join_hook if transition == "launch" else self.hook

    def objection(self, hook: Hook) -> str:
        """Why the hook must not be answered, in any mode."""
        if hook.name != self.name_of(hook.transition):
            return f"the hook {hook.name} is not fleetmend's"
        if not self.has_group(hook.group):
            return f"the group {hook.group} is outside NomadGroups ({self.groups})"
        if hook.metadata and not self.is_named_in(hook.metadata):
            return f"the NotificationMetadata of the hook {hook.name} does not name the stack {self.stack}"
        return ""

    def has_group(self, group: str) -> bool:
        """As IAM reads the pattern, where only * and ? are special."""
        return fnmatchcase(group, self.groups.replace("[", "[[]"))

    def is_named_in(self, metadata: str) -> bool:
        """The name stands alone, or as a value of a JSON object that other readers of the hook share."""
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(metadata), dict):
                return self.stack in found.values()
        return metadata.strip() == self.stack

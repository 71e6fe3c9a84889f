"""Which lifecycle hooks are this stack's to answer."""

import json
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from fleetmend.core.model import Hook
from fleetmend.core.settings import Settings


@dataclass(frozen=True)
class HookOwner:
    """A stack, with its parameters `NomadHookName` and `NomadGroups`."""

    stack: str
    hook: str
    groups: str

    @classmethod
    def of(cls, settings: Settings, stack: str = "fleetmend") -> "HookOwner":
        """`stack` is for a command that runs outside one."""
        return cls(stack=settings.stack or stack, hook=settings.hook_name, groups=settings.hook_groups)

    def objection(self, hook: Hook) -> str:
        """Why the hook must not be answered, in any mode."""
        if hook.name != self.hook:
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

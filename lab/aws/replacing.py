"""The two ways in which a group replaces instances by itself. Each takes a step whenever it can."""

import time
import uuid


class Refresh:
    """An instance refresh, one instance at a time.

    It terminates an instance and launches its replacement at once, unless it is to launch first. It goes on when the
    replacement is in service and warmed up, even if a hook still holds the old instance.
    """

    def __init__(self, group, *, warmup=0, launch_first=False, skip_matching=False):
        self.id, self._group, self._warmup, self._launch_first = str(uuid.uuid4()), group, warmup, launch_first
        self._old = [host for host in group.members if not skip_matching or group.versions[host] != group.version]
        self._unsettled_at = float("-inf")

    def step(self):
        group = self._group
        if group.suspended & {"InstanceRefresh", "Launch", "Terminate"}:
            return
        if not group.settled:
            self._unsettled_at = time.monotonic()
            return
        if time.monotonic() < self._unsettled_at + self._warmup:
            return
        old = [host for host in self._old if host in group.members]
        if group.refresh == "Cancelling":
            group.refresh = "Cancelled"
            group.trim()
        elif not old:
            group.refresh = "Successful"
        elif len(group.members) > group.desired:
            group.remove(group.next_to_go(old))
        else:
            if not self._launch_first:
                group.remove(old[0])
            group.launch()
            self._unsettled_at = time.monotonic()


class Rebalancing:
    """AZRebalance: it launches into the emptiest zone, and then terminates an instance of the fullest."""

    delay = 1
    """Seconds for which the zones are uneven before it begins."""

    def __init__(self, group):
        self._group, self._even_at, self._launched = group, time.monotonic(), False

    def step(self):
        group, counts = self._group, self._group.spread.values()
        if self._launched:  # A suspension does not stop what has begun.
            if group.settled:
                self._launched = False
                group.trim()
        elif max(counts) - min(counts) < 2 or group.suspended & {"AZRebalance", "Launch"} or group.refreshing:
            self._even_at = time.monotonic()
        elif group.settled and time.monotonic() > self._even_at + self.delay:
            self._launched = True
            group.launch()

"""What a user of Consul or Nomad would see while its hosts are replaced: its voters, its leaders, and its writes."""

import time
import uuid
from functools import partial

from requests import Timeout

from lab import LabError
from lab.process import until

PATIENCE = 3
"""Seconds after which a server counts as silent."""


class RaftWatch:
    """Samples one raft. It needs no leader, so no sample is dropped: if nobody answers, there are no healthy voters."""

    def __init__(self, cluster):
        self._cluster, self._seated = cluster, {host.address for host in cluster.live_servers}
        self.voters = []
        """In each sample, how many servers had a vote, ran, and answered."""
        self.leaders = []
        """The hosts that led, in turn."""
        self.dips = []
        """What the servers said in each sample that had fewer healthy voters than the one before, and in the first."""
        # A Consul server that has just restarted is a healthy voter a moment before it knows any token.
        until(self._all_answer, "every server to answer the watch")

    def sample(self):
        views, errors = self._views()
        voters = {host: {address for address, peer in view.items() if peer["Voter"]} for host, view in views.items()}
        leaders = [host for host, view in views.items() if view.get(host.address, {}).get("Leader")]
        believed = leaders or [host for host in views if host.address in voters[host]]
        answered = {host.address for host in views}
        self.voters.append(min((len(voters[host] & answered) for host in believed), default=0))
        if len(self.voters) == 1 or self.voters[-1] < max(self.voters[-2:]):
            self.dips.append({"healthy": self.voters[-1], "voters": voters, "leaders": leaders, "errors": errors})
        if len(leaders) == 1 and self.leaders[-1:] != leaders:
            self.leaders += leaders

    def _all_answer(self):
        _, errors = self._views()
        if errors:
            raise LabError(str(errors))
        return True

    def _views(self):
        """Each voter's own list of peers, by address. A server that never had a vote would keep the caller waiting."""
        views, errors, asked = {}, {}, set()
        while hosts := [host for host in self._cluster.live_servers if host.address in self._seated - asked]:
            asked.add((host := hosts[0]).address)
            try:
                views[host] = self._view_of(host)
            except (OSError, LabError) as error:
                errors[host] = str(error)
        return views, errors

    def _view_of(self, host):
        """While Nomad prunes a live member, the full list waits for gossip's lock. The bare addresses do not."""
        ask = partial(self._cluster.api, "GET", on=host)
        try:
            peers = ask("operator/raft/configuration?stale", timeout=0.5)["Servers"]
        except Timeout:
            addresses = {peer.partition(":")[0] for peer in ask("status/peers?stale", timeout=PATIENCE)}
            return {address: {"Voter": address in self._seated} for address in addresses}
        view = {peer["Address"].partition(":")[0]: peer for peer in peers}
        self._seated |= {address for address, peer in view.items() if peer["Voter"]}
        return view


class Writer:
    """Writes a new key each time. It stays with one server until that fails, or is silent for a second."""

    def __init__(self, cluster):
        self._cluster, self._prefix, self._failures, self._server = cluster, f"w{uuid.uuid4().hex[:8]}", 0, None
        self.acknowledged = []
        self._times = [time.monotonic()]

    def write(self):
        servers = self._cluster.live_servers
        self._server = self._server or servers[self._failures % len(servers)]
        key = f"{self._prefix}/{time.monotonic_ns()}"
        try:
            self._put(key, on=self._server, timeout=1)
        except (OSError, LabError):
            self._failures, self._server = self._failures + 1, None
        else:
            self.acknowledged.append(key)
            self._times.append(time.monotonic())

    def stop(self):
        self._times.append(time.monotonic())

    @property
    def silent_for(self):
        return time.monotonic() - self._times[-1]

    @property
    def stall(self):
        """The longest time without an acknowledged write, up to the stop."""
        return max(later - earlier for earlier, later in zip(self._times, self._times[1:], strict=False))

    def lost(self):
        return set(self.acknowledged) - set(self._stored())


class ConsulWriter(Writer):
    """Writes to the KV store."""

    def _put(self, key, **options):
        if self._cluster.api("PUT", f"kv/{key}", key, **options) is not True:
            raise LabError(f"Consul did not store {key}")

    def _stored(self):
        return self._cluster.api("GET", f"kv/{self._prefix}?keys&consistent", allow=(404,)) or ()


class NomadWriter(Writer):
    """Writes variables."""

    def _put(self, key, **options):
        self._cluster.api("PUT", f"var/{key}", {"Items": {"key": key}}, **options)

    def _stored(self):
        return [variable["Path"] for variable in self._cluster.api("GET", f"vars?prefix={self._prefix}")]

"""What the host script does, in the model. The invariants are checked where a file or a process is touched."""

from fleetmend.systems.etcd import (
    Admission,
    FailedPartWay,
    Handshake,
    Install,
    Left,
    Member,
    Refusal,
    Refused,
    Restoration,
    Side,
    Source,
)
from lab.simulation.etcd.pki import certificate, material
from lab.simulation.etcd.world import BegunStep


def digest(host):
    return repr((host.process and host.process.id, *host.files.values()))


class Script:
    """The operations of on_member.sh, on any host of the model."""

    def __init__(self, world, invariants, *, has_source):
        self.world = world
        self.invariants = invariants
        self.has_source = has_source
        self.stops = lambda: False
        """Asked between two lines of a change: whether the script dies here."""

    def inspect(self, instance, roll, peers, check_source):
        world = self.world
        host = world.hosts[instance.id]
        directory = host.rolls[roll] if roll and not host.rolls[roll].closed else None
        staged = directory.staged if directory else None
        can_read = self.has_source and not host.disk_full
        if not staged and can_read:
            staged = dict(host.source)
            if directory:
                directory.staged = staged
        live = host.files
        listens = world.listens(host)
        client, peer = self._own_port(host, by_name=False), self._own_port(host, by_name=True)
        gets_in = client == Handshake.ACCEPTED or (listens and staged and staged["cert"].issuer in host.process.trusts)
        status = {"header": {"member_id": host.id}, "leader": world.leader and world.leader.id, "raftIndex": 1}
        sides = {
            name: Side(
                live=material(**live),
                wanted=material(**staged or live),
                served=[certificate(live["cert"])] if listens else [],
                handshake=handshake,
                stale=bool(host.process and host.process.stale),
            )
            for name, handshake in (("client", client), ("peer", peer))
        }
        source = Source(material=material(**host.source), digest=repr(host.source))
        begun = directory.steps.items() if directory else ()
        return Member(
            instance=instance,
            process=host.process.id if host.process else "",
            digest=digest(host),
            problems=["cannot write; is the disk full?"] if self.has_source and not staged else [],
            sides=sides,
            healthy=bool(gets_in) and peer != Handshake.UNKNOWN and world.healthy(host),
            status=status if gets_in else {},
            roster=[{"ID": voter.id} for voter in world.voters] if gets_in else [],
            admissions={other: self._admission(host, staged or live, world.hosts[other]) for other in peers},
            staged_digest=repr(staged) if staged else "",
            source=source if can_read and check_source else None,
            finished=frozenset(directory.finished if directory else ()),
            unfinished=frozenset(
                marker
                for marker, step in begun
                if marker not in directory.finished and step.epoch not in directory.restored
            ),
        )

    def _own_port(self, host, *, by_name):
        return self._call(host, host.files["cert"] if by_name else host.files["cert"]._replace(allowed=True))

    def _call(self, peer, leaf):
        if not self.world.listens(peer):
            return Handshake.UNKNOWN
        return Handshake.ACCEPTED if self.world.admits(peer, leaf) else Handshake.REFUSED

    def _admission(self, host, staged, peer):
        whole = host.files["cert"] == host.files["key"]
        live = self._call(peer, host.files["cert"]) if whole else Handshake.UNKNOWN
        if staged["cert"] == host.files["cert"]:
            return Admission(live=live, wanted=live)
        covered = staged["cert"].issuer in host.files["ca"]
        return Admission(live=live, wanted=self._call(peer, staged["cert"]) if covered else Handshake.UNKNOWN)

    def change(self, host, roll, change, planned):
        directory = self._open(host, roll)
        if change.marker in directory.finished:
            return
        if change.install != Install.NONE and change.epoch in directory.restored:
            raise Refused("its files have been put back since", why=Refusal.CLOSED)
        if host.disk_full:
            raise Refused("cannot write; is the disk full?", why=Refusal.HOST_FAULT)
        if change.marker not in directory.steps:
            self._begin(host, directory, change)
        step = directory.steps[change.marker]
        if any(host.files[part] not in (step.old[part], step.new.get(part)) for part in step.old):
            raise Refused("a file changed since this step began", why=Refusal.CHANGED)
        for part, content in step.new.items():
            if host.files[part] != content:
                self._may_stop()
                self._write(host, roll, part, content, planned=planned, restoring=False)
                step = directory.steps[change.marker] = step._replace(process=host.process)
        self._may_stop()
        if change.restart and host.process in (None, step.process):
            self._require_voters(change)
            self.invariants.restarting(host, roll, planned)
            self.world.start(host)
        self._may_stop()
        directory.finished.add(change.marker)

    def _begin(self, host, directory, change):
        staged = directory.staged
        install = change.install
        if digest(host) != change.digest or (install != Install.NONE and repr(staged) != change.staged_digest):
            raise Refused("its files or its process changed since they were checked", why=Refusal.CHANGED)
        self._require_voters(change)
        parts = {Install.LEAF: ("cert", "key"), Install.CA: ("ca",), Install.ALL: ("cert", "key", "ca")}
        new = {part: staged[part] for part in parts.get(install, ())}
        if install == Install.BUNDLE:
            new["ca"] = tuple(dict.fromkeys(host.files["ca"] + staged["ca"]))
        directory.steps[change.marker] = BegunStep(
            epoch=change.epoch, old=dict(host.files), new=new, process=host.process
        )

    def _require_voters(self, change):
        if not change.restart:
            return
        for voter in change.restart.if_healthy:
            if not self.world.healthy(self.world.hosts[voter.id]):
                raise Refused(f"{voter.id} is not healthy", why=Refusal.VOTER_UNHEALTHY)

    def restore(self, host, roll, epoch, planned):
        directory = self._open(host, roll)
        back, left = {}, {}
        for step in (step for step in directory.steps.values() if step.epoch == epoch):
            for part in (part for part in step.new if host.files[part] != step.old[part]):
                if host.files[part] == step.new[part] and epoch not in directory.restored:
                    back[part] = step.old[part]
                else:
                    left[part] = Left.CHANGED
        after = host.files | back
        needed = ["cert", "key"] if after["cert"] != after["key"] else []
        leaf = (host.files if needed else after)["cert"]
        if leaf.issuer in host.files["ca"] and leaf.issuer not in after["ca"]:
            needed.append("ca")
        for part in needed:
            if back.pop(part, None):
                left[part] = Left.NEEDED
        if back and host.disk_full:
            raise Refused("cannot write; is the disk full?", why=Refusal.HOST_FAULT)
        for part, content in back.items():
            self._write(host, roll, part, content, planned=planned, restoring=True)
        directory.restored.add(epoch)
        return Restoration(restored=list(back), left=left)

    def restage(self, host, roll, source_digest):
        directory = self._open(host, roll)
        if host.disk_full or repr(host.source) != source_digest:
            raise Refused("the source cannot be staged", why=Refusal.CHANGED)
        directory.staged = dict(host.source)

    def restart_dependant(self, host, roll, marker):
        directory = self._open(host, roll)
        if marker in directory.finished:
            return "" if host.broken else host.process
        self.invariants.touching(host, roll)
        directory.finished.add(marker)
        host.process = marker
        staged = [member.rolls[roll].staged or member.files for member in self.world.members]
        self.world.dependant_trusts = (roll, {ca for wanted in staged for ca in wanted["ca"]})
        return ""

    def clean_up(self, host, roll):
        directory = host.rolls[roll]
        directory.closed = True
        directory.staged = None

    def _open(self, host, roll):
        if host.rolls[roll].closed:
            raise Refused("this roll has ended", why=Refusal.CLOSED)
        return host.rolls[roll]

    def _may_stop(self):
        if self.stops():
            raise FailedPartWay("the script was killed")

    def _write(self, host, roll, part, content, *, planned, restoring):
        self.invariants.writing(host, roll, part, content, planned=planned, restoring=restoring)
        by, original = host.ours.get(part, (None, None))
        original = original if by == roll else host.files[part]
        self.world.write(host, {part: content})
        if content != original:
            host.ours[part] = (roll, original)
        self.world.elapse(0)

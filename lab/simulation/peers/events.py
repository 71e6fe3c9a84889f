"""What befalls a cluster, how it is mended, and how likely each event is."""

from lab.simulation.peers.setup import VAULT

WEIGHTS = {
    "terminate": 4,
    "replace": 4,
    "stop": 1,
    "freeze": 1,
    "seal": 1,
    "kill": 1,
    "cut_off": 1,
    "exempt": 0.1,
    "dns_fails": 0.3,
    "heal": 3,
    "stranger_comes": 1,
    "stranger_goes": 1,
    "operator_removes": 0.6,
    "wait": 7,
}


class Events:
    """Each does nothing if it finds nothing to act on. A test may name the node, and otherwise chance picks it."""

    def __init__(self, world):
        self.world = world
        self.raft = world.raft
        self.story = world.story
        self.random = world.random
        self.strangers = []

    def _pick(self, candidates):
        candidates = list(candidates)
        return self.random.choice(candidates) if candidates else None

    def _node(self):
        """Half of the time the newest, of which the ledger knows least."""
        running = [node for node in self.raft.nodes if node.host.state == "running"]
        return running[-1] if running and self.random.random() < 0.5 else self._pick(running)

    def terminate(self, node=None):
        """Only if the cluster can get its majority back, since nothing here rebuilds one."""
        node = node or self._pick(self.raft.nodes)
        voters = self.raft.voters
        left = [voter for voter in voters if voter.node.exists and voter.started and voter.node is not node]
        if len(left) > len(voters) // 2:
            self.world.set_state(node.host, "terminated")

    def replace(self):
        empty = [slot for slot, node in enumerate(self.world.slots) if not node.exists]
        if empty:
            self.world.replace(
                self.random.choice(empty),
                same_address=self.random.random() < 0.5,
                old_disk=self.world.setup.keeps_disks and self.random.random() < 0.8,
                starts_in=self.random.choice((10, 30, 400)),
            )

    def stop(self, node=None):
        if node := node or self._node():
            self.world.set_state(node.host, "stopped")

    def _halt(self, node, process):
        if (node := node or self._node()) and node.process == "running":
            node.process = process
            self.story.tell(f"the node on {node.host} is {process}")

    def freeze(self, node=None):
        self._halt(node, "frozen")

    def kill(self, node=None):
        self._halt(node, "off")

    def seal(self, node=None):
        if self.world.setup.system == VAULT:
            self._halt(node, "sealed")

    def cut_off(self, node=None):
        if node := node or self._node():
            node.host.cut_off = True
            self.story.tell(f"{node.host} is cut off")

    def exempt(self, node=None):
        node = node or self._pick(self.raft.nodes)
        node.host.tagged = True
        self.story.tell(f"{node.host} is exempt")

    def dns_fails(self):
        self.world.dns_is_out = True
        self.story.tell("DNS gives no answers")

    def heal(self, share=0.7):
        self.world.dns_is_out = False
        for node in [node for node in self.raft.nodes if not node.up and self.random.random() < share]:
            self.story.tell(f"an operator sees to {node.host}")
            node.host.cut_off = False
            if node.host.state == "stopped":
                self.world.set_state(node.host, "running")
            elif node.has_data and not self.raft.seat(node.id):
                self.world.wipe(node)
            elif node.starts_at is None:
                node.process = "running"

    def stranger_comes(self):
        """Another group's host gets the address of a dead peer."""
        addresses = [seat.node.host.address for seat in self.raft.seats]
        if address := self._pick(address for address in addresses if not self.world.holder_of(address)):
            self.strangers.append(self.world.launch(address))

    def stranger_goes(self):
        if self.strangers:
            self.world.set_state(self.strangers.pop(0), "terminated")

    def operator_removes(self):
        if self.raft.leader and (seat := self._pick(seat for seat in self.raft.seats if not seat.node.exists)):
            self.story.tell(f"an operator removes {seat}")
            self.raft.seats.remove(seat)

    def wait(self):
        self.world.elapse(self.random.choice((1, 1, 5, 12, 12, 60, 60, 700, 4000)))

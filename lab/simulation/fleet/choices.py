"""How an event picks what it acts on."""

from lab.simulation.fleet.setup import NOMAD
from lab.simulation.fleet.world import CLIENTS, SERVERS, STRANGERS, WORKERS

NEW_FOR = 60


class Choices:
    """A test may name what an event acts on. Otherwise chance picks it."""

    def __init__(self, world, stack, judge):
        self.world = world
        self.stack = stack
        self.judge = judge
        self.ownership = judge.ownership
        self.story = world.story
        self.random = world.random
        self.scheduler = world.scheduler
        self.last_roll = [CLIENTS]
        self.focus = None
        """The group, if any, that most events are about."""

    def _pick(self, candidates):
        candidates = list(candidates)
        return self.random.choice(candidates) if candidates else None

    def _is_in_play(self, host):
        node = self.scheduler.nodes.get(host)
        agent = self.world.agents.of.get(host)
        is_closed = bool(node and not node.eligible) or bool(agent and agent.maintenance)
        return host.leaving or is_closed or self.story.now < host.launched + NEW_FOR

    def _host(self, among=None):
        """Half of the time, one that a workflow is likely to have in hand."""
        hosts = [host for host in among or self.world.hosts.values() if host.state == "running"]
        hosts = (self._is_focused() and [host for host in hosts if host.group in self._kin(self.focus)]) or hosts
        return (self.random.random() < 0.5 and self._pick(filter(self._is_in_play, hosts))) or self._pick(hosts)

    def _node(self):
        return self.scheduler.nodes.get(self._host(self.scheduler.nodes))

    def _is_focused(self):
        return self.focus is not None and self.random.random() < 0.8

    def _is_chosen(self, host):
        return not self.world.is_server(host) or self.random.random() < 0.3

    def _kin(self, name):
        """`SERVERS` stands for every group of servers."""
        return [group.name for group in self.world.groups.values() if group.server_of] if name == SERVERS else [name]

    def _group(self):
        name = self.random.choice((SERVERS, SERVERS, CLIENTS, CLIENTS, CLIENTS, WORKERS, STRANGERS))
        return self.world.groups[self._pick(self._kin(self.focus if self._is_focused() else name))]

    def _either(self, always, with_nomad):
        return self.random.choice((always, with_nomad)) if NOMAD in self.world.setup.systems else always

    def _size_of_others(self, group):
        """How many servers of its cluster the other zones' groups have."""
        kin = self.world.server_groups(group.server_of[0]) if group.server_of else ()
        return sum(other.desired for other in kin if other is not group)

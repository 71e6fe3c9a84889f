import pytest

from lab.simulation.hosts.run import SWEEPS, Simulation, simulate


def test_nothing_alive_goes_no_quorum_is_lost_and_all_the_dead_go():
    tally = simulate(range(20), 250)
    exercised = [f"fault: {fault}" for fault in ("before", "after", "crash", "move")]
    exercised += [
        f"{action}: done"
        for kind in ("remove-host", "purge-node", "remove-server")
        for action in (kind, f"{kind} (weak)")
    ]
    exercised += ["retire-server: done", "transfer-leadership: done", "nomad-drain: refused"]
    assert [what for what in exercised if not tally[what]] == []


def test_a_seed_decides_a_run():
    assert simulate([7], 100) == simulate([7], 100) != simulate([8], 100)


def _returns_at_the_last_moment(kind, fix, moment):
    """EC2 was wrong about the host, and its agent comes back after the plan."""
    with Simulation(0) as simulation:
        simulation.faults = 0
        host = simulation.launch(kind, reuse=False)
        calls = []
        simulation.invoke(fix, "plan")
        simulation.terminate(host)
        simulation.world.notice()

        def between(path):
            calls.append(path)
            if moment(calls):
                host.state = "running"
                simulation.world.notice()

        simulation.between = between
        (action,) = simulation.invoke(fix).results[0].actions
        return action.outcome, host in simulation.world.listed()


def test_a_nomad_client_is_read_again_before_it_is_purged():
    def second_read(calls):
        return sum(path.startswith("node/") for path in calls) == 2

    assert _returns_at_the_last_moment("nomad-client", "nomad-clients", second_read) == ("kept", True)


def test_a_member_that_refutes_its_leave_is_not_pruned():
    def force_leave(calls):
        return "force-leave" in calls[-1]

    assert _returns_at_the_last_moment("nomad-server", "nomad-servers", force_leave) == ("kept", True)


@pytest.mark.parametrize(("read", "stale"), [(3, "alive"), (4, "alive"), (4, "leaving")])
def test_a_server_that_has_not_heard_of_a_death_does_not_pass_for_a_return(read, stale):
    """The third read of the members is the last look, and the fourth follows the leave."""
    with Simulation(0) as simulation:
        simulation.faults = 0
        host = simulation.launch("nomad-server", reuse=False)
        calls = []
        simulation.invoke("nomad-servers", "plan")
        simulation.terminate(host)
        simulation.world.notice()
        simulation.world.nomad_raft.peers.remove(host)
        entry = simulation.world.nomad_raft.members[host.name]

        def between(path):
            calls.append(path)
            if path == "agent/members" and calls.count(path) >= read:
                entry.status = stale if calls.count(path) == read or stale == "leaving" else "failed"

        simulation.between = between
        report = simulation.invoke("nomad-servers")
        (action,) = report.results[0].actions
        assert report.status == "waiting"
        assert action.outcome == "waiting"
        assert host in simulation.world.listed()
        assert "disagree" in action.detail

        simulation.between = lambda path: None
        entry.status = "failed"
        assert simulation.invoke("nomad-servers").status == "done"
        assert host not in simulation.world.listed()


def test_without_a_leader_every_sweep_refuses():
    with Simulation(0) as simulation:
        simulation.faults = 0
        for server in simulation.alive("consul-server", "nomad-server"):
            server.cut_off = True
        assert {simulation.invoke(fix).status for fix in SWEEPS} == {"refused"}

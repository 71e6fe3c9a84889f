"""A host that is a server of Consul, Nomad and Vault at once leaves through the deployed stack."""

from lab.clusters.mixed_fleet import MixedFleet


def test_a_scale_in_of_vaults_leader_leaves_all_three_healthy_and_without_its_seats(own_lab):
    fleet = MixedFleet(own_lab, clients=0, servers=4, vault=True)
    consul, nomad, vault = fleet.consul, fleet.nomad, fleet.vault
    going, staying = vault.leader(), vault.standbys()
    leaders_at_its_exit = []
    fleet.scaling.before_exit = lambda _host: leaders_at_its_exit.append(vault.leader())

    with fleet.deployed() as stack:
        scaling = own_lab.cloud.client("autoscaling")
        scaling.terminate_instance_in_auto_scaling_group(InstanceId=going.id, ShouldDecrementDesiredCapacity=True)
        fleet.come_to_rest(stack)

    assert going.terminated
    assert leaders_at_its_exit[0] in staying
    assert fleet.scaling.timed_out == []
    assert stack.finished() == ["SUCCEEDED"]
    assert consul.peers() == {host.consul_id for host in staying}
    assert nomad.peers() == {nomad.member(host) for host in staying}
    assert vault.peers().keys() == {host.vault_id for host in staying}
    for cluster in (consul, nomad, vault):
        cluster.settle()  # It raises unless every live server is a healthy voter.

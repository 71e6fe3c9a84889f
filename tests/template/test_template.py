import pytest

from lab.aws.template import Template

HOSTS = {"host-drain", "host-roll", "host-join", "ledger"}
SHARED = {"NomadDrainRole", "NomadDrainPermission", "NomadRollRole"}
SHARED |= {"NomadHookRule", "NomadSpotRule", "NomadStartedRule", "NomadReturnedRule"}
"""They serve every system, and keep their released logical ids so that an update does not replace them."""


@pytest.mark.parametrize(
    ("parameters", "fixes"),
    [
        ({}, set()),
        ({"ConsulAddress": "consul"}, {"consul-hosts", "consul-zombies", *HOSTS}),
        ({"Etcd": "true"}, {"etcd-restart"}),
        ({"Salt": "true"}, {"salt-wake"}),
        ({"NomadAddress": "nomad"}, {"nomad-clients", "nomad-servers", "nomad-drain", "nomad-roll", *HOSTS}),
    ],
)
def test_a_system_that_is_not_configured_deploys_nothing(parameters, fixes):
    template = Template(parameters)
    functions = template.of_type("AWS::Lambda::Function").values()
    assert {function["FunctionName"].removeprefix("fleetmend-") for function in functions} == fixes
    assert len({function["Role"] for function in functions}) == len(fixes - {"nomad-drain", "nomad-roll"})
    assert {function["Environment"]["Variables"]["FLEETMEND_MODE"] for function in functions} <= {"plan"}
    for system in ("Consul", "Nomad", "Etcd", "Salt"):
        if not any(name.startswith(system) for name in parameters):
            assert [name for name in template.resources.keys() - SHARED if system in name] == []


def test_only_the_functions_that_change_raft_can_read_the_management_token():
    template = Template({"ConsulAddress": "consul", "NomadAddress": "nomad"})
    roles = template.of_type("AWS::IAM::Role")
    readers = {role for role in roles if "nomad-management" in str(template.policies(role))}
    assert readers == {"NomadServersRole", "NomadDrainRole", "NomadRollRole"}

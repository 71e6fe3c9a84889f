import pytest
from pydantic import SecretStr

from fleetmend.core.config_source import read_config
from lab.aws.template import EVERYTHING, Template

HOSTS = {"host-drain", "host-roll", "host-join", "ledger"}
HOST_ROLES = {"NomadDrainRole", "NomadRollRole", "HostJoinRole", "LedgerRole"}
SHARED = {"NomadDrainRole", "NomadDrainPermission", "NomadRollRole"}
SHARED |= {"NomadHookRule", "NomadSpotRule", "NomadStartedRule", "NomadReturnedRule"}
"""They serve every system, and keep their released logical ids so that an update does not replace them."""


@pytest.mark.parametrize(
    ("parameters", "fixes"),
    [
        ({}, set()),
        ({"ConsulAddress": "consul"}, {"consul-hosts", "consul-zombies", *HOSTS}),
        ({"Etcd": "true"}, {"etcd-members", "etcd-restart", *HOSTS}),
        ({"VaultAddress": "vault"}, {"vault-peers", *HOSTS}),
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
    for system in ("Consul", "Nomad", "Etcd", "Vault", "Salt"):
        if not any(name.startswith(system) for name in parameters):
            assert [name for name in template.resources.keys() - SHARED if system in name] == []


def test_only_the_functions_that_change_raft_can_read_the_management_token():
    template = Template({"ConsulAddress": "consul", "NomadAddress": "nomad"})
    roles = template.of_type("AWS::IAM::Role")
    readers = {role for role in roles if "nomad-management" in str(template.policies(role))}
    assert readers == {"NomadServersRole", "NomadDrainRole", "NomadRollRole"}


def roles_that_mention(text):
    template = Template(EVERYTHING)
    return {role for role in template.of_type("AWS::IAM::Role") if text in str(template.policies(role))}


def test_only_the_functions_that_ask_vault_can_read_its_token():
    assert roles_that_mention("vault/fleetmend") == {"VaultPeersRole", *HOST_ROLES}


def test_only_the_functions_that_ask_about_etcds_seats_can_run_that_document():
    assert roles_that_mention("document/fleetmend-etcd-seats'") == {"EtcdMembersRole", *HOST_ROLES}


def test_only_etcd_restart_can_run_the_document_that_restarts_etcd():
    assert roles_that_mention("document/fleetmend-etcd'") == {"EtcdRestartRole"}


def vaults_of(**parameters):
    variables = Template(parameters).resources["VaultPeersFunction"]["Environment"]["Variables"]
    return read_config("", variables | {"AWS_LAMBDA_FUNCTION_NAME": "fleetmend-vault-peers"}).vault


@pytest.mark.parametrize(
    ("parameter", "key", "value"),
    [
        ("VaultAddress", "address", "https://vault.internal:8200"),
        ("VaultToken", "token", "secret:vault/fleetmend"),
        ("VaultAwsRole", "aws_role", "fleetmend"),
        ("VaultCaCert", "ca_cert", "ssm:/fleetmend/vault-ca"),
        ("VaultClientCert", "client_cert", "ssm:/fleetmend/vault-cert"),
        ("VaultClientKey", "client_key", "secret:vault/fleetmend-key"),
        ("VaultServerName", "server_name", "vault.internal"),
    ],
)
def test_each_parameter_of_vault_reaches_its_key_in_the_config(parameter, key, value):
    base = {"VaultAddress": "https://vault:8200", "VaultClientCert": "ssm:/cert", "VaultClientKey": "ssm:/key"}
    (vault,) = vaults_of(**base | {parameter: value})
    found = getattr(vault, key)
    assert (found.get_secret_value() if isinstance(found, SecretStr) else found) == value


def test_the_word_config_is_no_address():
    assert vaults_of(VaultAddress="config") == ()

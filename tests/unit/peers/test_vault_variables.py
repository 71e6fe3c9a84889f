"""A shell's VAULT_ADDR is there for other work, so it arms nothing by itself."""

import pytest

from fleetmend.app.commands import approve_command
from fleetmend.core.config_source import read_config
from fleetmend.core.errors import UsageError

SHELL = {"VAULT_ADDR": "https://vault.internal:8200", "VAULT_TOKEN": "hvs.mine"}


def test_a_shells_variables_configure_no_vault():
    assert read_config("", SHELL).vault == ()


def test_a_functions_variables_do():
    (vault,) = read_config("", SHELL | {"AWS_LAMBDA_FUNCTION_NAME": "fleetmend-host-drain"}).vault
    assert vault.address == SHELL["VAULT_ADDR"]


def test_a_bare_apply_says_why_it_leaves_vault_alone(cli, monkeypatch):
    monkeypatch.setenv("VAULT_ADDR", "http://127.0.0.1:1")
    assert "VAULT_ADDR counts only if you name vault-peers" in cli("apply").err


def test_the_command_that_approves_names_the_fix():
    assert approve_command("RUN", "vault-peers") == "fleetmend apply vault-peers --approve RUN"


def test_a_token_and_an_aws_login_together_are_refused():
    with pytest.raises(UsageError, match="token or aws_role"):
        read_config("vault: [{address: vault, token: t, aws_role: fleetmend}]", {})

"""What init makes of the tools' variables. Above all, no secret reaches a file or the screen."""

import pytest

from fleetmend.core.config_source import VARIABLES

SECRET = "hunter2"
KEY = f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----"
WHERE = pytest.mark.parametrize("where", ["--yes", "--no-aws"])


def commands(ran):
    return [
        " ".join(command.replace("\\\n", "").split()) for step in ran.report["steps"] for command in step["commands"]
    ]


def everything_shown(init, ran):
    return ran.out + ran.err + "".join(init.files.values())


@WHERE
@pytest.mark.parametrize(
    "variables",
    [
        {"CONSUL_HTTP_TOKEN": SECRET},
        {"CONSUL_HTTP_TOKEN": f"env:{SECRET} !"},
        {"NOMAD_TOKEN": SECRET, "NOMAD_MANAGEMENT_TOKEN": SECRET},
        {"VAULT_TOKEN": SECRET},
        {"VAULT_TOKEN": SECRET, "VAULT_AUTH_ROLE": "fleetmend"},
        {"NOMAD_CLIENT_CERT": KEY, "NOMAD_CLIENT_KEY": KEY, "NOMAD_CACERT": KEY},
        {"CONSUL_HTTP_ADDR": f"https://admin:{SECRET}@consul.example.com"},
        {"CONSUL_HTTP_ADDR": f"admin:p@{SECRET}@consul.example.com:8500"},
        {"CONSUL_HTTP_ADDR": f"https://consul.example.com/?token={SECRET}"},
        {"CONSUL_HTTP_ADDR": f"https://consul.example.com#{SECRET}"},
        {"CONSUL_HTTP_AUTH": f"admin:{SECRET}"},
        {"AWS_ACCESS_KEY_ID": SECRET, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": SECRET},
    ],
    ids=lambda variables: "+".join(variables),
)
def test_a_secret_is_neither_written_nor_shown(init, where, variables):
    ran = init.for_a_stack(where, "--clusters=consul nomad=nomad.example.com vault=vault.example.com", **variables)
    assert ran.code == 0
    assert SECRET not in everything_shown(init, ran)


@pytest.mark.parametrize(
    ("clusters", "variables"),
    [
        ("consul", {"CONSUL_HTTP_ADDR": f"https://{SECRET}:1/2@consul.example.com"}),
        ("consul", {"CONSUL_HTTP_ADDR": f"https://consul.example.com?token=a@{SECRET}"}),
        ("consul", {"CONSUL_HTTP_ADDR": f"https://admin:{SECRET}@127.0.0.1:8500"}),
        ("consul", {"CONSUL_CLIENT_CERT": KEY, "CONSUL_CLIENT_KEY": SECRET}),
        ("consul", {"CONSUL_CLIENT_CERT": KEY, "CONSUL_CLIENT_KEY": SECRET * 200}),
        ("consul", {"CONSUL_CLIENT_KEY": KEY}),
        (f"consul {SECRET}", {}),
    ],
)
def test_no_refusal_shows_a_secret(init, clusters, variables):
    ran = init.for_a_stack(f"--clusters={clusters}", **variables)
    assert ran.code == 2
    assert SECRET not in everything_shown(init, ran)


def test_no_prompt_shows_a_password(init):
    ran = init.for_a_stack(typing=[""] * 5, CONSUL_HTTP_ADDR=f"https://admin:{SECRET}@consul.example.com")
    assert SECRET not in ran.out
    assert init.config.consul[0].address == "https://consul.example.com"


def test_each_variable_is_known_to_hold_a_secret_or_not():
    """init copies a variable into the config unless clusters.py lists its key, so a new one must be judged."""
    secret = {"token", "management_token", "ca_cert", "client_cert", "client_key"}
    plain = {"address", "server_name", "verify", "namespace", "partition", "region"}
    plain |= {"aws_role", "aws_mount", "aws_server_id"}
    assert {key for variables in VARIABLES.values() for key in variables} == secret | plain


def test_a_token_becomes_a_reference_and_a_command_that_stores_it(init):
    ran = init.for_a_stack("--json", CONSUL_HTTP_TOKEN=SECRET)
    assert init.config.consul[0].token.get_secret_value() == "secret:consul/fleetmend"
    assert commands(ran)[0] == (
        'printf %s "$CONSUL_HTTP_TOKEN" | aws secretsmanager create-secret --region eu-west-1 '
        "--name consul/fleetmend --secret-string file:///dev/stdin"
    )


@pytest.mark.parametrize(
    ("variable", "name"),
    [("CONSUL_CACERT", "consul/fleetmend/ca-cert"), ("CONSUL_HTTP_TOKEN_FILE", "consul/fleetmend")],
)
def test_a_local_file_is_stored_from_its_path(init, tmp_path, variable, name):
    (tmp_path / "my $file").write_text(SECRET)
    ran = init.for_a_stack("--json", **{variable: str(tmp_path / "my $file")})
    assert commands(ran)[0].endswith(f"--name {name} --secret-string file:///dev/stdin < '{tmp_path}/my $file'")
    assert f"secret:{name}\n" in init.files["config/fleetmend.yaml"]


def test_without_aws_the_config_refers_to_the_variable_and_to_the_whole_path(init, tmp_path):
    (tmp_path / "clone/ca: 'new' #1.pem").touch()
    init.for_a_stack("--no-aws", CONSUL_HTTP_TOKEN=SECRET, CONSUL_CACERT="ca: 'new' #1.pem")
    assert init.config.consul[0].token.get_secret_value() == "env:CONSUL_HTTP_TOKEN"
    assert init.config.consul[0].ca_cert == f"file:{tmp_path}/clone/ca: 'new' #1.pem"


@WHERE
def test_a_missing_file_is_refused(init, where):
    assert "CONSUL_CACERT is no file" in " ".join(init.for_a_stack(where, CONSUL_CACERT="gone.pem").err.split())


def test_a_reference_stays_and_needs_no_storing(init):
    ran = init.for_a_stack("--json", CONSUL_HTTP_TOKEN="secret:consul/fleetmend-2#token")
    assert init.config.consul[0].token.get_secret_value() == "secret:consul/fleetmend-2#token"
    assert commands(ran)[0] == "sam build && sam deploy"
    assert ran.report["notes"] == []


@pytest.mark.parametrize("text", ["no", "010", "1:30", "a: b", "#x", '"q", it\'s', "{a}", "*a", "ü"])
def test_text_stays_text_in_the_config(init, text):
    init.for_a_stack(CONSUL_TLS_SERVER_NAME=text)
    assert init.config.consul[0].server_name == text


@pytest.mark.parametrize(
    "address", ["127.0.0.1:8500", "localhost", "https://LOCALHOST.:8501", "[::1]:8500", "0.0.0.0", "[::ffff:127.0.0.1]"]
)
def test_a_stack_is_not_pointed_at_this_machine(init, address):
    assert "is this machine" in " ".join(init.for_a_stack(CONSUL_HTTP_ADDR=address).err.split())
    assert init.for_a_stack("--no-aws", CONSUL_HTTP_ADDR=address).code == 0


def test_an_answer_replaces_the_address_and_keeps_the_other_variables(init):
    init.for_a_stack("--clusters=consul=lb.example.com", CONSUL_HTTP_ADDR="localhost", CONSUL_TLS_SERVER_NAME="server")
    assert init.config.consul[0].address == "https://lb.example.com:8501"


def test_a_shells_vault_counts_only_when_it_is_named(init):
    init.for_a_stack(VAULT_ADDR="vault.example.com")
    assert init.config.vault == ()
    init.for_a_stack("--force", "--clusters=vault", VAULT_ADDR="vault.example.com")
    assert init.config.vault[0].token.get_secret_value() == "secret:vault/fleetmend"


@pytest.mark.parametrize(
    ("variables", "note"),
    [
        ({"CONSUL_HTTP_TOKEN": ""}, "Consul gets no token"),
        ({"CONSUL_HTTP_TOKEN": "secret:mine"}, "does not begin with consul/fleetmend"),
        ({"CONSUL_CACERT": "s3://files/fleetmend/ca.pem"}, "as the parameter FilesBucket"),
        ({"CONSUL_HTTP_ADDR": "a:b@consul.example.com"}, "login or query in CONSUL_HTTP_ADDR was left out"),
        ({"CONSUL_HTTP_ADDR": "10.0.0.5"}, "outside any VPC"),
        ({"CONSUL_HTTP_ADDR": "consul.internal"}, "outside any VPC"),
        ({"CONSUL_HTTP_ADDR": "consul.service.consul"}, "forwards .consul names"),
        ({"CONSUL_HTTP_SSL_VERIFY": "false"}, "turn off the check of Consul's certificate"),
        ({"CONSUL_CAPATH": "/etc/ssl/certs"}, "CONSUL_CAPATH was left out"),
        ({"CONSUL_HTTP_AUTH": "a:b"}, "CONSUL_HTTP_AUTH was left out"),
        ({"VAULT_ADDR": "vault.example.com"}, "counts only if you name vault"),
    ],
)
def test_what_may_surprise_later_is_said_now(init, variables, note):
    assert note in init.for_a_stack("--json", **{"CONSUL_HTTP_TOKEN": SECRET} | variables).report["notes"][0]


def test_a_capital_name_after_a_comma_is_no_part_of_the_address_before_it(init):
    init("--no-aws", "--clusters=Consul=consul.example.com,Nomad=nomad.example.com")
    assert init.config.consul[0].address == "http://consul.example.com:8500"
    assert init.config.nomad[0].address == "http://nomad.example.com:4646"


def test_a_note_that_asks_for_a_second_run_asks_for_the_same_flags(init):
    """With --force alone, the earlier answers would be lost."""
    notes = init.for_a_stack("--json", "--stack=prod", CONSUL_CAPATH="/etc/ssl/certs").report["notes"]
    assert ["the same flags and answers" in note for note in notes] == [True, True]

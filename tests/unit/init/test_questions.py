"""What init asks, and what it does with an answer that it cannot use."""

import re
from pathlib import Path

import pytest

BOUNDARY = "arn:aws:iam::111122223333:policy/boundary"
ANSWERS = {
    "region": "eu-central-1",
    "clusters": "nomad=https://nomad.example.com:4646, etcd salt",
    "network": "subnet-0a1b2c3d, subnet-0123456789abcdef0 sg-0a1b2c3d",
    "boundary": BOUNDARY,
    "email": "ops@example.com",
}
FLAGS = [f"--{name}={answer}" for name, answer in ANSWERS.items()]
UNTOUCHED = {"template.yaml": ""}


def prompts(ran):
    return re.findall(r"^  (\w+)(?: \[.*?\])?: ", ran.out, re.MULTILINE)


def words(text):
    return " ".join(text.split())


def test_five_answers_make_a_stack_in_plan_mode(init):
    assert prompts(init(typing=ANSWERS.values())) == list(ANSWERS)
    assert init.deploy["region"] == "eu-central-1"
    assert init.parameters == {
        "Mode": "plan",
        "Config": "bundled",
        "ConsulAddress": "",
        "NomadAddress": "config",
        "VaultAddress": "",
        "Etcd": "true",
        "Salt": "true",
        "SubnetIds": "subnet-0a1b2c3d,subnet-0123456789abcdef0",
        "SecurityGroupIds": "sg-0a1b2c3d",
        "PermissionsBoundary": BOUNDARY,
        "Email": "ops@example.com",
    }


def test_a_flag_gives_what_its_answer_gives_and_is_not_asked_for(init):
    init(typing=ANSWERS.values())
    typed = init.files
    ran = init(*FLAGS, "--force", typing=[])
    assert ran.code == 0
    assert init.files == typed


@pytest.mark.parametrize(("arguments", "typing"), [((), None), (("--yes",), []), (("--json",), [])])
def test_the_defaults_are_what_enter_gives(init, arguments, typing):
    init.for_a_stack(typing=[""] * 5)
    typed = init.files
    assert init.for_a_stack("--force", *arguments, typing=typing).code == 0
    assert init.files == typed


def test_the_region_may_come_from_the_profile(init, tmp_path):
    (tmp_path / "aws").write_text("[profile work]\nregion = ap-south-1\n")
    init("--clusters=etcd", AWS_CONFIG_FILE=str(tmp_path / "aws"), AWS_PROFILE="work")
    assert init.deploy["region"] == "ap-south-1"


@pytest.mark.parametrize(("flags", "variables"), [([], {"AWS_ACCESS_KEY_ID": "lab"}), (["--stack=prod"], {})])
def test_somebody_who_has_aws_and_no_region_is_told_to_give_one(init, flags, variables):
    assert "--region: no AWS region is set" in words(init("--clusters=salt", *flags, **variables).err)


def test_without_aws_there_are_two_questions_and_one_file(init):
    ran = init(typing=["", "etcd=etcd1,admin@10.0.0.6,salt"])
    assert prompts(ran) == ["region", "clusters"]
    assert list(init.files) == ["config/fleetmend.yaml", "template.yaml"]
    assert init.config.etcd[0].ssh.hosts == ("etcd1", "admin@10.0.0.6")
    assert init.config.salt[0].local


def test_init_never_gives_the_users_word_that_no_host_is_on_ec2(init):
    init("--no-aws", "--clusters=salt=master")
    assert "accounts" not in init.config.model_fields_set


def test_a_bad_answer_is_explained_and_asked_for_again(init):
    ran = init.for_a_stack(typing=["", "", "subnet-0a1b2c3d", "subnet-0a1b2c3d sg-0a1b2c3d", "", ""])
    assert "need a security group too" in words(ran.out)
    assert init.parameters["SecurityGroupIds"] == "sg-0a1b2c3d"


@pytest.mark.parametrize("answered", range(5))
@pytest.mark.parametrize(("ending", "code"), [([], 2), ([KeyboardInterrupt()], 130)], ids=["ctrl-d", "ctrl-c"])
def test_leaving_in_mid_question_writes_nothing(init, answered, ending, code):
    ran = init(typing=[*list(ANSWERS.values())[:answered], *ending])
    assert ran.code == code
    assert "Nothing was written." in words(ran.err)
    assert init.files == UNTOUCHED


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--stack=" + "x" * 48, "47 characters at most"),
        ("--stack=aws-fleetmend", "may not begin with aws"),
        ("--stack=Amazonia", "may not begin with aws"),
        ("--stack=AMZN1", "may not begin with aws"),
        ("--stack=my_stack", "only letters, digits and -"),
        ("--stack=1st", "begins with a letter"),
        ("--network=subnet-0a1b2c3d", "need a security group"),
        ("--network=sg-0a1b2c3d", "needs subnets"),
        ("--network=vpc-0a1b2c3d", "expected ids such as"),
        ("--network=subnet-0a1b2c3d " + " ".join(f"sg-0a1b2c3{n}" for n in range(6)), "5 security groups"),
        ("--boundary=boundary", "expected a policy's ARN"),
        ("--email=a@example.com,b@example.com", "expected one address"),
        ("--email=a@example.com Mode=apply", "expected one address"),
        ("--role-path=platform", "begins and ends with /"),
        ("--existing-table=orders", "a table that a fleetmend stack made"),
        ("--config=mine.yaml", "It takes no --config"),
    ],
)
def test_a_bad_flag_is_refused_before_any_question(init, flag, reason):
    ran = init.for_a_stack(flag, typing=[])
    assert ran.code == 2
    assert reason in words(ran.err)
    assert prompts(ran) == []
    assert init.files == UNTOUCHED


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--clusters="], "name at least one"),
        (["--clusters=consul nomda"], "expected any of consul, nomad"),
        (["--clusters=consul consul=other"], "consul is named twice"),
        (["--clusters=nomad"], "NOMAD_ADDR is not set"),
        (["--clusters=nomad=https://nomad:port"], "not a valid host and port"),
        (["--clusters=nomad=user:password@"], "names no host"),
        (["--clusters=consul=unix:///run/consul.sock"], "expected an address such as"),
        (["--clusters=etcd=etcd1"], "has no SSH"),
        (["--no-aws", "--clusters=etcd"], "reached over SSH"),
        (["--no-aws", "--clusters=etcd=-oProxyCommand"], "expected a host such as"),
        (["--no-aws", "--email=ops@example.com"], "--email is for a stack"),
    ],
)
def test_what_cannot_work_is_refused(init, flags, reason):
    ran = init.for_a_stack(*flags)
    assert ran.code == 2
    assert reason in words(ran.err)
    assert init.files == UNTOUCHED


def test_the_longest_name_is_taken_and_names_the_documents_too(init):
    init.for_a_stack("--stack", "x" * 47)
    assert init.deploy["stack_name"] == "x" * 47
    assert init.config.stack == "x" * 47


def test_a_stack_needs_a_checkout(init):
    Path("template.yaml").unlink()
    assert "Run init in a clone" in words(init.for_a_stack().err)
    assert init.files == {}


def test_in_a_folder_of_the_checkout_it_names_the_top(init, monkeypatch):
    top = Path.cwd()
    monkeypatch.chdir("layers")
    assert f"Run init in {top}" in words(init.for_a_stack().err)


def test_a_config_without_a_stack_needs_no_checkout(init):
    Path("template.yaml").unlink()
    init.for_a_stack("--no-aws")
    assert list(init.files) == ["config/fleetmend.yaml"]


@pytest.mark.parametrize("flags", [FLAGS, ["--no-aws", "--clusters=consul vault=vault.internal etcd=a,b salt"]])
def test_the_output_fits_80_columns_and_ends_with_the_next_steps(init, flags):
    out = init.for_a_stack(*flags, NOMAD_TOKEN="x", NOMAD_MANAGEMENT_TOKEN="y").out
    assert [line for line in out.splitlines() if len(line) > 80] == []
    assert out.split("\n\n")[-1].startswith("Next steps\n1. ")


def test_the_printed_commands_name_the_stack_and_its_region(init):
    steps = init.for_a_stack("--stack=prod", "--json").report["steps"]
    assert [command for step in steps for command in step["commands"]] == [
        "sam build && sam deploy",
        "fleetmend doctor --stack prod --region eu-west-1 --deep",
        "fleetmend plan --stack prod --region eu-west-1",
    ]


def test_n_means_none(init):
    assert init.for_a_stack(typing=["", "", "n", "N", "n"]).code == 0
    assert init.parameters["SubnetIds"] == init.parameters["PermissionsBoundary"] == ""

"""`sam build && sam deploy` takes what `fleetmend init` wrote, as it is."""

import io
import json
import os
import sys
import zipfile

import pytest

from fleetmend.cli.init.answers import Deployment, Network
from fleetmend.cli.init.samconfig import samconfig_text
from fleetmend.core.config_source import read_config
from fleetmend.systems.aws import Aws
from fleetmend.systems.references import References
from lab.aws.built import run
from lab.programs import program
from tests.clusters.deploying.conftest import FLAGS, TOKEN

pytestmark = [pytest.mark.no_cluster, pytest.mark.filterwarnings("ignore:Tried to parse")]

AWS = f"""#!{sys.executable}
import argparse, boto3
parser = argparse.ArgumentParser()
for name in ("service", "operation", "--region", "--name", "--secret-string"):
    parser.add_argument(name)
given = parser.parse_args()
value = open(given.secret_string.removeprefix("file://")).read()
call = getattr(boto3.client(given.service, given.region), given.operation.replace("-", "_"))
call(Name=given.name, SecretString=value)
"""
"""Stands in for the AWS CLI, which the lab does not have."""
SAMS_READING = """
import json
from samcli.cli.types import CfnParameterOverridesType
from samcli.lib.config.samconfig import SamConfig
given = SamConfig(".").get_all(["deploy"], "parameters")["parameter_overrides"]
print(json.dumps(CfnParameterOverridesType().convert(given, None, None)))
"""


@pytest.fixture(scope="module")
def deployed(checkout, account):
    account.add_sams_bucket()
    checkout.sam("deploy", typing="y\n")
    return account.stack("prod")


def test_the_stack_is_created(deployed):
    assert deployed["StackStatus"] == "CREATE_COMPLETE"


def test_each_answer_arrives_as_it_was_given(deployed, account):
    assert account.sent["prod"] == {
        "Mode": "plan",
        "Config": "bundled",
        "ConsulAddress": "config",
        "NomadAddress": "",
        "VaultAddress": "",
        "Etcd": "true",
        "Salt": "true",
        "SubnetIds": "subnet-0a1b2c3d,subnet-1a1b2c3d",
        "SecurityGroupIds": "sg-0a1b2c3d",
        "PermissionsBoundary": FLAGS["boundary"],
        "RolePath": FLAGS["role-path"],
        "Email": FLAGS["email"],
    }


def test_the_config_travels_in_its_layer(deployed, checkout, account):
    template = account.cloud.client("cloudformation").get_template(StackName="prod")["TemplateBody"]
    (layer,) = (found for name, found in template["Resources"].items() if name.startswith("ConfigLayer"))
    content = layer["Properties"]["Content"]
    upload = account.cloud.client("s3").get_object(Bucket=content["S3Bucket"], Key=content["S3Key"])["Body"].read()
    with zipfile.ZipFile(io.BytesIO(upload)) as archive:
        assert archive.read("fleetmend.yaml") == (checkout.path / "config/fleetmend.yaml").read_bytes()


def test_the_printed_commands_store_what_the_config_refers_to(checkout, account, tmp_path):
    (tmp_path / "aws").write_text(AWS)
    (tmp_path / "aws").chmod(0o755)
    first_step = checkout.told.partition("\n1. ")[2].partition("\n2. ")[0]
    pasted = "\n".join(line for line in first_step.splitlines() if line.startswith(" " * 5))
    run("sh", "-ec", pasted, cwd=tmp_path, PATH=f"{tmp_path}:{os.environ['PATH']}", **checkout.variables)

    (consul,) = read_config((checkout.path / "config/fleetmend.yaml").read_text(), {}).consul
    assert References(Aws()).secret(consul.token, "token") == TOKEN
    assert References(Aws()).file(consul.ca_cert, "ca_cert") == checkout.ca.read_text()


def test_text_stays_text_through_toml_and_sams_own_parsing(tmp_path):
    texts = ["", "rate(5 minutes)", "a, b", "a Mode=apply", 'say "no"', "'quoted'", 'it\'s "both"', "#{0}", "ü"]
    parameters = {f"Text{number}": text for number, text in enumerate(texts)}
    unused = dict.fromkeys(("stack", "region", "boundary", "email", "role_path", "existing_table"), "")
    (tmp_path / "samconfig.toml").write_text(samconfig_text(Deployment(network=Network(), **unused), parameters))
    assert json.loads(run(program("sam").with_name("python"), "-c", SAMS_READING, cwd=tmp_path)) == parameters

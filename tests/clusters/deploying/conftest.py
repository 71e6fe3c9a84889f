import os
import subprocess
import sys
from pathlib import Path

import pytest

from lab.aws.built import Built, copy_of_source, run
from lab.aws.cloud import REGION
from lab.programs import program
from tests.clusters.deploying.account import Account

FLAGS = {
    "stack": "prod",
    "region": REGION,
    "clusters": "consul etcd salt",
    "network": "subnet-0a1b2c3d subnet-1a1b2c3d sg-0a1b2c3d",
    "boundary": "arn:aws:iam::123456789012:policy/a+b=c,d@e",
    "role-path": "/ParameterKey=Mode,ParameterValue=apply/",
    "email": "'o'brien+{ops}#1@example.com",
}
TOKEN = "a 'token' with \"quotes\", $HOME and \\n"


class Checkout:
    """A clone in which a newcomer has run `fleetmend init` and `sam build`."""

    def __init__(self, directory):
        self.path = copy_of_source(directory)
        self.ca = directory / "the CA's $file.pem"
        self.ca.write_text("a certificate\n")
        self.variables = {
            "CONSUL_HTTP_ADDR": "https://consul.internal:8501",
            "CONSUL_HTTP_TOKEN": TOKEN,
            "CONSUL_CACERT": str(self.ca),
        }
        flags = [f"--{name}={value}" for name, value in FLAGS.items()]
        fleetmend = Path(sys.executable).with_name("fleetmend")
        # With --force, since the work tree may have the developer's own files.
        self.told = run(fleetmend, "init", "--yes", "--force", *flags, cwd=self.path, **self.variables)
        Built(self.path)

    def sam(self, *arguments, typing=""):
        env = os.environ | {"SAM_CLI_TELEMETRY": "0", "SAM_CLI_POLL_DELAY": "0.1", "HOME": str(self.path.parent)}
        # Only with this name in a template's URL does moto look for the bucket in the path.
        env["AWS_ENDPOINT_URL_S3"] = env["AWS_ENDPOINT_URL"].replace("127.0.0.1", "localhost")
        command = [program("sam"), *arguments]
        done = subprocess.run(command, cwd=self.path, env=env, input=typing, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@pytest.fixture(scope="package")
def checkout(tmp_path_factory):
    return Checkout(tmp_path_factory.mktemp("newcomer"))


@pytest.fixture(scope="module")
def account(lab):
    return Account(lab.cloud)

"""The real OpenTofu with the real AWS provider, in a root module whose every endpoint is the emulator."""

import json
import os
import re
import shutil
import subprocess

from lab import ROOT
from lab.aws.cloud import REGION
from lab.programs import program

MODULE = ROOT / "samplecfg/terraform"


class Tofu:
    def __init__(self, directory, cloud):
        self.directory, self._cloud = directory, cloud
        shutil.copytree(MODULE, directory / "fleetmend")

    def prepare(self, modules, outputs=None):
        """`modules` has the variables of each use of the module."""
        provider = {
            "region": REGION,
            "endpoints": dict.fromkeys(("autoscaling", "cloudformation", "iam", "s3", "sts"), self._cloud.url),
            "s3_use_path_style": True,
            "skip_metadata_api_check": True,
            "max_retries": 8,  # Go's client can drop a connection whose answer comes very fast, and then asks again.
        }
        root = {
            "provider": {"aws": provider},
            "module": {name: {"source": "./fleetmend"} | variables for name, variables in modules.items()},
            "output": {name: {"value": value} for name, value in (outputs or {}).items()},
        }
        (self.directory / "main.tf.json").write_text(json.dumps({key: part for key, part in root.items() if part}))
        self("init", f"-plugin-dir={self._plugins()}")

    def _plugins(self):
        """The package files the provider under Terraform's name for it, and OpenTofu has another."""
        (installed,) = program("tofu").parents[1].glob("plugins/*/hashicorp/aws")
        wanted = re.search(r"provider\[(.+?)\]", self("-chdir=fleetmend", "providers"))[1]
        link = self.directory / "plugins" / wanted
        link.parent.mkdir(parents=True)
        for version in installed.glob("*/*"):
            (link / version.parent.name).mkdir(parents=True)
            (link / version.parent.name / version.name).symlink_to(version)
        return self.directory / "plugins"

    def __call__(self, *arguments, fails=False):
        # The lab's variables send any other service to the emulator too.
        env = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "TOFU_"))}
        env |= {"HOME": str(self.directory), "TF_INPUT": "0", "TF_CLI_CONFIG_FILE": os.devnull}
        done = subprocess.run(
            [program("tofu"), *arguments], cwd=self.directory, env=env, capture_output=True, text=True
        )
        assert bool(done.returncode) == fails, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout

    def messages(self, *arguments, kind, fails=False):
        lines = map(json.loads, self(*arguments, "-json", fails=fails).splitlines())
        return [line for line in lines if line["type"] == kind]

    def planned(self):
        """What an apply would do, by resource."""
        changes = [line["change"] for line in self.messages("plan", kind="planned_change")]
        return {change["resource"]["resource"]: change["action"] for change in changes}

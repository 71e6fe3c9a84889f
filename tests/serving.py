"""`fleetmend serve` as a real process, beside the command and on its state file."""

import json
import os
import re
import signal
import subprocess
import sys
from functools import partial

import requests
from prometheus_client.parser import text_string_to_metric_families

from lab import ROOT
from lab.process import until

_MAIN = "import sys; from fleetmend.cli.main import main; sys.exit(main())"


def ask(address, path, method="GET"):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, f"http://{address}{path}", timeout=10)


def total(metrics, name, **labels):
    """The sum of the samples that have these labels."""
    samples = (sample for family in text_string_to_metric_families(metrics) for sample in family.samples)
    return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())


class Serve:
    """It has no AWS variable, unless `cli.env` gives one. With `toy`, tests/toy.py stands in for nomad-roll."""

    def __init__(self, cli, *arguments, toy=False):
        config = cli.directory / "served.yaml"
        config.write_text(json.dumps(cli.config))
        env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        env |= {"HOME": str(cli.directory), "AWS_EC2_METADATA_DISABLED": "true", "FLEETMEND_STATE": str(cli.state)}
        program = ["-m", "tests.toy"] if toy else ["-c", _MAIN]
        command = [sys.executable, *program, "serve", "--config", config, "--listen", "127.0.0.1:0", *arguments]
        self._log = cli.directory / "serve.log"
        with self._log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(command, cwd=ROOT, env=env | cli.env, **streams)

    def __enter__(self):
        try:
            self.address = until(lambda: re.search(r"listens on (\S+)\n", self.log), "serve to listen")[1]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        print(self.log)

    @property
    def log(self):
        return self._log.read_text()

    def metric(self, name, **labels):
        return total(ask(self.address, "/metrics").text, name, **labels)

    def passes(self, count, **labels):
        """Waits for so many more. Only a standstill fails, so that a slow machine does not."""
        counted = partial(self.metric, "fleetmend_passes_total", **labels)
        wanted = counted() + count
        while (so_far := counted()) < wanted:
            until(lambda: counted() > so_far, f"another pass with {labels}", pause=0.25)

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

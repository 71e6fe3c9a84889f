"""What a cold start imports, and how large the layer is."""

import shutil

from benchmarks import figure, spread
from lab.aws.stack import Stack

LIBRARIES = (
    "import boto3, requests; from pydantic import BaseModel, Field; from aws_lambda_powertools import Logger, Metrics"
)
RUNS = 40


def measure(lab, built):
    stack = Stack(lab, ConsulAddress="consul", NomadAddress="nomad", Etcd="true", Salt="true")
    imports = {fix: f"from fleetmend import handler_for; handler_for({fix!r})" for fix in sorted(stack.functions)}
    # Each round times every import once, so that a busy moment of the machine falls on all of them.
    rounds = [{name: built.import_time(code) for name, code in {"": LIBRARIES, **imports}.items()} for _ in range(RUNS)]
    libraries = [times[""] for times in rounds]
    figure("The libraries alone", spread(libraries))
    for fix in imports:
        seconds = [times[fix] for times in rounds]
        figure(f"Import of `{fix}`", f"{spread(seconds)}, at best {min(seconds) / min(libraries):.2f} times their best")
    size = sum(path.stat().st_size for path in built.layer.rglob("*") if path.is_file())
    zipped = lab.directory / shutil.make_archive(lab.directory / "layer", "zip", built.layer)
    figure("The layer", f"{size / 1e6:.0f} MB, {zipped.stat().st_size / 1e6:.0f} MB zipped")

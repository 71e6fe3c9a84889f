"""What a cold start imports, and how large the layer is."""

import shutil

from benchmarks import figure, spread
from lab.aws.stack import Stack

LIBRARIES = ("aws_lambda_powertools.utilities.batch", "boto3", "pydantic.main", "requests", "yaml")


def measure(lab, built):
    stack = Stack(lab, ConsulAddress="consul", NomadAddress="nomad", Etcd="true", Salt="true")
    for fix in sorted(stack.functions):
        figure(f"Import of `{fix}`", spread([built.invoke(stack, fix)["import"] for _ in range(7)]))
    figure("The libraries alone", spread([built.import_time(*LIBRARIES) for _ in range(7)]))
    size = sum(path.stat().st_size for path in built.layer.rglob("*") if path.is_file())
    zipped = lab.directory / shutil.make_archive(lab.directory / "layer", "zip", built.layer)
    figure("The layer", f"{size / 1e6:.0f} MB, {zipped.stat().st_size / 1e6:.0f} MB zipped")

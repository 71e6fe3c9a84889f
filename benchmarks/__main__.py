import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from unittest import mock

from lab.aws.built import Built, copy_of_source
from lab.world import Lab, clean_environment

PARTS = (
    "hosts",
    "sweep",
    "zombies",
    "agent",
    "served",
    "stalls",
    "etcd",
    "etcd_members",
    "vault_peers",
    "salt",
    "handlers",
)

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"unknown benchmark {unknown.pop()}; expected some of: {' '.join(PARTS)}")
with tempfile.TemporaryDirectory() as directory, mock.patch.dict(os.environ, clean_environment(), clear=True):
    built = Built(copy_of_source(Path(directory)))
    built.compile_standard_library()
    for part in sys.argv[1:] or PARTS:
        print(f"\n| {part} | measured |\n|---|---|")
        with Lab() as lab:
            import_module(f"benchmarks.{part}").measure(lab, built)

"""The three ways in which fleetmend reaches its users, each run outside the checkout against a real cluster."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from lab import ROOT
from lab.consul import ConsulCluster
from lab.programs import program
from lab.stack import Stack, about

UV = [sys.executable, "-m", "uv"]
CALL = """
import json, sys, types, app
context = types.SimpleNamespace(aws_request_id="1", get_remaining_time_in_millis=lambda: 180000)
print(json.dumps(app.handler(json.loads(sys.argv[1]), context)))
"""


def run(*command, cwd, **env):
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def consul(lab):
    return ConsulCluster(lab)


@pytest.fixture
def dead(lab, consul):
    host = lab.launch()
    consul.add(host, meta={"instance-id": host.id}).terminate()
    consul.noticed(host)
    return host


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The work tree as a repository of its own."""
    copy = tmp_path_factory.mktemp("source") / "fleetmend"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=lab", "-c", "user.email=lab@localhost", "commit", "-m", "copy", cwd=copy)
    return copy


def test_the_output_of_sam_build_runs_with_only_its_layer(lab, consul, dead, source):
    sam = program("sam")
    run(sam, "build", cwd=source, SAM_CLI_TELEMETRY="0", PATH=f"{sam.parent}:{os.environ['PATH']}")
    built, stack = source / ".aws-sam/build", Stack(lab, {"consul": [consul.settings()]})
    python = [sam.parent / "python", "-S", "-c"]
    env = stack.environment("consul-hosts") | {"PYTHONPATH": str(built / "Layer/python")}

    out = run(*python, CALL, json.dumps(about(dead)), cwd=built / "ConsulHostsFunction", **env)

    assert json.loads(out.splitlines()[-1])["status"] == "done"
    assert dead.consul_name not in consul.members()
    assert not (built / "Layer/python/rich").exists()
    functions = list(built.glob("*Function"))
    assert len(functions) == len(list(ROOT.glob("functions/*/app.py")))
    for function in functions:
        loaded = run(*python, "import sys, app; print(*sys.modules)", cwd=function, **env).split()
        assert not {"consul", "nomad"} <= set(loaded) or function.name in ("LedgerFunction", "ConsulZombiesFunction")


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_installed_command_cleans_a_cluster(consul, dead, source, tmp_path, way):
    package = f"git+file://{source}"
    if way == "wheel":
        run(*UV, "build", "--wheel", "--out-dir", tmp_path, source, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    run(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", "env/bin/python", package, cwd=tmp_path)
    variables = {"CONSUL_HTTP_ADDR": consul.servers[0].address, "CONSUL_HTTP_TOKEN": consul.token}
    assert dead.consul_name in run(tmp_path / "env/bin/fleetmend", "apply", cwd=tmp_path, **variables)
    assert dead.consul_name not in consul.members().keys() | consul.catalog()

"""The three ways in which fleetmend reaches its users, each run outside the checkout against a real cluster."""

import sys

import pytest

from fleetmend.fixes.registry import BUILT_IN
from lab import ROOT
from lab.aws.built import Built, copy_of_source, run
from lab.aws.events import about
from lab.aws.plugin_stack import FOLDER, PluginStack, Zone
from lab.aws.stack import Stack
from lab.clusters.consul import ConsulCluster

UV = [sys.executable, "-m", "uv"]


def host_scripts(root):
    paths = [*root.glob("fleetmend/systems/**/*.sh"), *root.glob("fleetmend/systems/*/on_*.py")]
    found = {str(path.relative_to(root)): path.read_text() for path in paths}
    assert "fleetmend/systems/salt/on_master.sh" in found, "salt-wake on a master needs it"
    return found


@pytest.fixture(scope="module")
def consul(lab):
    return ConsulCluster(lab)


@pytest.fixture
def dead(lab, consul):
    host = lab.launch()
    consul.add(host, meta={"instance-id": host.id}).terminate()
    consul.noticed(host)
    yield host
    consul.reset([host])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The work tree as a repository of its own."""
    copy = copy_of_source(tmp_path_factory.mktemp("source"))
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=lab", "-c", "user.email=lab@localhost", "commit", "-m", "copy", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def built(source):
    return Built(source)


def test_the_sample_plugin_runs_on_the_layer(lab, source, built):
    zone = Zone(lab)
    host = zone.add(lab.launch())
    host.terminate()
    built.add_stack(source / FOLDER)
    own = PluginStack(Stack(lab, {"plugins": {"stale-dns": {"zone": zone.id}}}), zone, Mode="apply")
    assert built.invoke(own, "stale-dns", about(host))["reply"]["status"] == "done"
    assert zone.hosts() == set()


def test_the_output_of_sam_build_runs_with_only_its_layer(lab, consul, dead, built):
    others = {"NomadAddress": "nomad", "Etcd": "true", "VaultAddress": "vault", "Salt": "true"}
    stack = Stack(lab, {"consul": [consul.settings()]}, **others)
    assert built.invoke(stack, "consul-hosts", about(dead))["reply"]["status"] == "done"
    assert dead.consul_name not in consul.members()
    assert not (built.layer / "rich").exists()
    assert host_scripts(built.layer) == host_scripts(ROOT / "layers/core")
    assert len(stack.functions) == len(list(ROOT.glob("functions/*/app.py")))
    for fix in stack.functions:
        modules = set(built.invoke(stack, fix)["modules"])
        own_system = "nomad" if fix in ("host-drain", "host-roll") else fix.partition("-")[0]  # They move its work.
        assert modules & {"consul", "nomad"} <= {own_system} or fix == "ledger"
        assert "aws_lambda_powertools.utilities.data_classes" not in modules
        assert "fleetmend.deprecated" not in modules
        assert len({spec.stored_name for spec in BUILT_IN if spec.module in modules}) == 1 or fix == "ledger"


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_installed_command_cleans_a_cluster(consul, dead, source, tmp_path, way):
    package = f"git+file://{source}"
    if way == "wheel":
        run(*UV, "build", "--wheel", "--out-dir", tmp_path, source, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    run(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", "env/bin/python", package, cwd=tmp_path)
    (installed,) = tmp_path.glob("env/lib/*/site-packages")
    assert host_scripts(installed) == host_scripts(ROOT / "layers/core")
    variables = {"CONSUL_HTTP_ADDR": consul.servers[0].address, "CONSUL_HTTP_TOKEN": consul.token}
    assert dead.consul_name in run(tmp_path / "env/bin/fleetmend", "apply", cwd=tmp_path, **variables)
    assert dead.consul_name not in consul.members().keys() | consul.catalog()

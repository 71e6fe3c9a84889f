"""The commands of the image, the chart and the unit, run from what the Dockerfile installs, against a real Consul."""

import base64
import json
import re
import shlex
from pathlib import Path
from string import Template

import pytest
import yaml

from lab import ROOT, LabError
from lab.aws.webhook import webhook
from lab.clusters.api import request
from lab.clusters.consul import ConsulCluster
from lab.clusters.kubernetes import Kubernetes
from lab.clusters.registrars import consul_k8s
from lab.process import until
from tests.clusters.containers import kubelet
from tests.clusters.containers.helm import SAMPLE, Helm
from tests.clusters.containers.image import Image
from tests.clusters.containers.root import Root
from tests.clusters.zombies import superseded

NAMESPACE = "tools"
IN_NAMESPACE = f"api/v1/namespaces/{NAMESPACE}"


@pytest.fixture(scope="module")
def image(lab):
    return Image(lab.directory / "image")


@pytest.fixture(scope="module")
def cluster(lab):
    return ConsulCluster(lab)


@pytest.fixture
def consul(cluster):
    yield cluster
    for node in cluster.catalog() - cluster.members().keys():
        cluster.api("PUT", "catalog/deregister", {"Node": node})


@pytest.fixture
def root(lab, image):
    made = Root(lab, image)
    yield made
    made.stop()


@pytest.fixture(scope="module")
def k8s(lab):
    made = Kubernetes(lab)
    made.run_statefulsets()
    metadata = {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    made.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    return made


@pytest.fixture(scope="module")
def posts(lab):
    return webhook(lab)


@pytest.fixture(scope="module")
def values(lab, cluster, k8s, posts):
    """The sample's config, at the lab's Consul with its mTLS, and with a webhook."""
    url = lab.cloud.client("secretsmanager").get_secret_value(SecretId="fleetmend/webhook")["SecretString"]
    tls = {key: Path(cluster.settings()[key]).read_text() for key in ("ca_cert", "client_cert", "client_key")}
    secrets = {"consul": {"token": cluster.token}, "slack": {"url": url}, "tls": tls}
    for name, texts in secrets.items():
        data = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
        metadata = {"name": name, "namespace": NAMESPACE}
        k8s.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
    (sample,) = yaml.safe_load(SAMPLE.read_text())["config"]["consul"]
    settings = sample | cluster.settings(token=sample["token"], **{key: f"/secrets/extra/tls/{key}" for key in tls})
    config = {"consul": [settings], "notify": {"webhook": "env:WEBHOOK_URL"}}
    return {"config": config, "webhook": {"secret": "slack"}, "extraSecrets": ["tls"]}


@pytest.fixture
def deploy(k8s, values, tmp_path):
    """Installs or upgrades the release. Returns the pod that the StatefulSet's controller makes for it."""
    helm = Helm(tmp_path, k8s.admin_kubeconfig())

    def current_pod():
        made = k8s.api("GET", f"apis/apps/v1/namespaces/{NAMESPACE}/statefulsets/fleetmend")
        pod = k8s.api("GET", f"{IN_NAMESPACE}/pods/fleetmend-0")
        noticed = made["status"].get("observedGeneration") == made["metadata"]["generation"]
        revision = pod["metadata"]["labels"]["controller-revision-hash"]
        return pod if noticed and revision == made["status"]["updateRevision"] else None

    def install(**changes):
        helm("upgrade", "--install", "--namespace", NAMESPACE, "fleetmend", **values | changes)
        return until(current_pod, "the chart's pod")

    return install


def swept(run):
    """The mode and status of the last sweep for zombies, as a command beside `serve` finds them."""

    def ended():
        sweeps = json.loads(run("status", "--json"))["sweeps"]
        return [sweep for sweep in sweeps if sweep["fix"] == "consul-zombies" and sweep["status"] != "waiting"]

    (sweep,) = until(ended, "a sweep", pause=0.5)
    return sweep["mode"], sweep["status"]


def test_the_chart_plans_first_and_removes_a_zombie_after_an_upgrade(consul, k8s, deploy, root, image, posts):
    alive = consul_k8s(consul, k8s.pod("web-1", "10.244.0.1"), "10.244.0.1")
    sick = consul_k8s(consul, k8s.pod("web-2", "10.244.0.2"), "10.244.0.2", "critical")
    zombie = consul_k8s(consul, k8s.pod("web-3", "10.244.0.3"), "10.244.0.3", "critical")
    k8s.delete("web-3")

    pod = deploy()
    kubelet.start(pod, k8s, root, image)
    assert swept(lambda *arguments: root.run("fleetmend", *arguments)) == ("plan", "done")
    assert consul.services() == {alive, sick, zombie}
    assert zombie in root.run("fleetmend", "plan", "--json"), "A command under `kubectl exec` has the same config"
    (container,) = pod["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for probe in (container["startupProbe"]["httpGet"], container["livenessProbe"]["httpGet"]):
        root.get(probe["path"], ports[probe["port"]])
    assert "fleetmend_" in root.get("/metrics", ports["metrics"])
    root.stop()

    posts.clear()
    kubelet.start(deploy(mode="apply"), k8s, root, image)
    until(lambda: zombie in str(posts), "the notification")
    assert consul.services() == {alive, sick}
    assert zombie in root.run("fleetmend", "history", "--json")


def test_a_new_config_gets_a_new_pod_on_the_same_volume(deploy, values):
    def claims(pod):
        return [volume["persistentVolumeClaim"] for volume in pod["spec"]["volumes"] if volume["name"] == "state"]

    old, same, new = deploy(), deploy(), deploy(config=values["config"] | {"grace": "20m"})
    assert same["metadata"]["uid"] == old["metadata"]["uid"]
    assert new["metadata"]["uid"] != old["metadata"]["uid"]
    assert claims(new) == claims(old) == [{"claimName": "state-fleetmend-0"}]


def test_the_namespace_that_admits_the_pod_enforces_the_restricted_level(deploy, k8s):
    spec = deploy()["spec"]
    del spec["securityContext"]["seccompProfile"]
    with pytest.raises(LabError, match=r"violates PodSecurity.*restricted"):
        k8s.api("POST", f"{IN_NAMESPACE}/pods", {"metadata": {"name": "lax"}, "spec": spec})


@pytest.mark.parametrize("namespace", [NAMESPACE, "kube-system"])
def test_the_service_account_has_two_rights_more_than_any_other(deploy, k8s, namespace):
    def rights(account):
        headers = {"Authorization": f"Bearer {k8s.token_of(NAMESPACE, account)}"}
        url = f"{k8s.url}/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        status = request("POST", url, headers=headers, json={"spec": {"namespace": namespace}})["status"]
        return status["resourceRules"] + status["nonResourceRules"]

    own = rights(deploy()["spec"]["serviceAccountName"])
    k8s.api("POST", f"{IN_NAMESPACE}/serviceaccounts", {"metadata": {"name": f"other-{namespace}"}})
    anyones = rights(f"other-{namespace}")
    assert [rule for rule in own if rule not in anyones] == [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]},
    ]


def configure(root, consul, **config):
    root.write("/etc/fleetmend/fleetmend.yaml", json.dumps({"accounts": [], "consul": [consul.settings()]} | config))
    root.mount("/var/lib/fleetmend")
    root.mount("/tmp")


def test_the_images_own_command_only_plans(consul, root, image):
    superseded(consul, "old")
    configure(root, consul)
    root.env = image.env
    root.serve(image.command)
    assert swept(lambda *arguments: root.run("fleetmend", *arguments)) == ("plan", "done")
    assert consul.services() == {"old", "new"}


def start_unit(root, **overrides):
    unit = (ROOT / "samplecfg/systemd/fleetmend.service").read_text()
    assignments = shlex.split(" ".join(re.findall("^Environment=(.*)", unit, re.MULTILINE)))
    root.env = dict(assignment.split("=", 1) for assignment in assignments) | overrides
    (command,) = re.findall("^ExecStart=(.*)", unit, re.MULTILINE)
    root.serve([Template(word).substitute(root.env) for word in shlex.split(command)])


@pytest.fixture
def beside_the_unit(root):
    """Runs samplecfg/systemd/fleetmend with none of the unit's variables. Its sudo only drops its options."""
    scripts = {
        "fleetmend": root.moved((ROOT / "samplecfg/systemd/fleetmend").read_text()),
        "sudo": '#!/bin/sh\n[ "$1 $2 $3" = "--user fleetmend --set-home" ] && shift 3 && exec "$@"\n',
    }
    folder = root.host.folder("bin")
    for name, text in scripts.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return lambda *arguments: root.run("fleetmend", *arguments, env={"PATH": f"{folder}:$PATH"})


def test_the_unit_only_plans(consul, root, beside_the_unit):
    superseded(consul, "old")
    configure(root, consul)
    start_unit(root)
    assert swept(beside_the_unit) == ("plan", "done")
    assert consul.services() == {"old", "new"}


def test_an_approval_beside_the_unit_works_as_it_is_printed(consul, root, beside_the_unit):
    consul.register("old", "critical", address="10.9.0.1", node="one", Port=80)
    consul.register("new", "passing", address="10.9.0.1", node="another", Port=80)
    configure(root, consul, limits={"count": 0, "share": "0%"})
    start_unit(root, MODE="apply")
    assert swept(beside_the_unit) == ("apply", "refused")

    (approval,) = json.loads(beside_the_unit("status", "--json"))["approvals"]
    beside_the_unit(*shlex.split(approval["command"].replace(str(root.directory), ""))[1:])
    assert consul.services() == {"new"}

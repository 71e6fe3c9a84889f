"""Lists pods. That is one endpoint, so the official client, which is larger than the whole layer, stays out."""

import base64
import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import requests
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest

from fleetmend.core.config import KubernetesCluster
from fleetmend.core.config_source import read_yaml
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.model import Json
from fleetmend.core.pods import Pod, Pods
from fleetmend.systems import http
from fleetmend.systems.aws import Aws
from fleetmend.systems.references import References, local_path

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PAGE = 500
TIMEOUT = 20


class _Access(NamedTuple):
    server: str
    ca: str | None
    token: str
    identity: str | None = None
    verify: bool = True
    server_name: str | None = None


def list_pods(clusters: Sequence[KubernetesCluster], references: References) -> Pods:
    """Raises unless every page of every cluster arrived."""
    networks = [network for cluster in clusters for network in cluster.pod_networks]
    pods = Pods(networks, all(cluster.exclusive for cluster in clusters))
    for cluster in clusters:
        for raw in _pages(_access(cluster, references)):
            meta, status = raw["metadata"], raw.get("status", {})
            addresses = {status.get("podIP"), *(entry["ip"] for entry in status.get("podIPs", ()))} - {None}
            if status.get("phase") not in ("Succeeded", "Failed"):
                hosts = (raw["spec"].get("nodeName"), status.get("hostIP"))
                pods.add(Pod(meta["uid"], meta["namespace"], meta["name"]), list(addresses), hosts)
    return pods


def _pages(access: _Access) -> Iterator[Json]:
    url = f"{access.server.rstrip('/')}/api/v1/pods"
    what = f"kubernetes: GET {url}"
    context = http.tls(access.ca, access.identity, verify=access.verify, what="kubernetes")
    headers = {"Authorization": f"Bearer {http.header(access.token, 'kubernetes: the token')}"} if access.token else {}
    query = {"limit": str(PAGE)}
    with http.session(context, access.server_name) as session:
        while True:
            try:
                answer = session.get(url, params=query, headers=headers, timeout=TIMEOUT)
                if answer.status_code != 200:
                    raise http.rejected(what, answer.status_code, answer.text, access.token)
                page = answer.json()
            except requests.RequestException as error:
                raise http.unreachable(what, error) from None
            if not isinstance(page, dict) or page.get("kind") != "PodList":
                raise RemoteError(f"{what}: the answer is not a list of pods")
            yield from page["items"] or ()
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]


def _access(cluster: KubernetesCluster, references: References) -> _Access:
    if cluster.eks:
        return _eks(cluster.eks, Aws(region=cluster.region))
    if cluster.kubeconfig:
        try:
            return _kubeconfig(cluster.kubeconfig, cluster.context, references)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            lack = f"it has no {error}" if isinstance(error, KeyError) else "it is malformed"
            raise UsageError(f"kubernetes: kubeconfig: {lack}") from None
    if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        raise UsageError("kubernetes: in_cluster is set, but this is not running in a pod")
    server = f"https://{http.bracketed(host)}:{os.environ.get('KUBERNETES_SERVICE_PORT', 443)}"
    ca, token = (references.file(str(SERVICE_ACCOUNT / name), "kubernetes") for name in ("ca.crt", "token"))
    return _Access(server, ca, token.strip())


def _eks(name: str, aws: Aws) -> _Access:
    """EKS takes a signed, unsent STS request as its token."""
    found = aws.call("eks", "describe_cluster", name=name)["cluster"]
    url = f"{aws.client('sts').meta.endpoint_url}/?Action=GetCallerIdentity&Version=2011-06-15"
    request = AWSRequest("GET", url, headers={"x-k8s-aws-id": name})
    SigV4QueryAuth(aws.session.get_credentials(), "sts", aws.region, expires=60).add_auth(request)
    token = "k8s-aws-v1." + base64.urlsafe_b64encode(request.url.encode()).decode().rstrip("=")
    return _Access(found["endpoint"], base64.b64decode(found["certificateAuthority"]["data"]).decode(), token)


def _kubeconfig(source: str, context: str | None, references: References) -> _Access:
    document, path = read_yaml(references.file(source, "kubeconfig"), "kubeconfig"), local_path(source)

    def named(kind: str, name: str) -> Any:
        return {entry["name"]: entry[kind] for entry in document[f"{kind}s"]}[name]

    def text(section: Json, key: str) -> str | None:
        if data := section.get(f"{key}-data"):
            return base64.b64decode(data).decode()
        if not section.get(key):
            return None
        if path is None:
            raise UsageError(f"kubeconfig: {key} names a file, which only a local kubeconfig may do")
        return references.file(str(path.parent / section[key]), f"kubeconfig: {key}")

    chosen = named("context", context or document["current-context"])
    cluster, user = named("cluster", chosen["cluster"]), named("user", chosen["user"])
    token = user.get("token") or text(user, "tokenFile") or ""
    pair = [text(user, "client-certificate"), text(user, "client-key")]
    if user.get("exec"):
        if path is None:
            raise UsageError("kubeconfig: only a local kubeconfig may run a credential plugin")
        granted = _plugin(user["exec"])
        token, pair = granted.get("token", ""), [granted.get("clientCertificateData"), granted.get("clientKeyData")]
    return _Access(
        cluster["server"],
        text(cluster, "certificate-authority"),
        token.strip(),
        "\n".join(filter(None, pair)) or None,
        cluster.get("insecure-skip-tls-verify") is not True,
        cluster.get("tls-server-name"),
    )


def _plugin(spec: Json) -> Json:
    info = {"apiVersion": spec.get("apiVersion"), "kind": "ExecCredential", "spec": {"interactive": False}}
    env = os.environ | {entry["name"]: entry["value"] for entry in spec.get("env") or ()}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(info)
    command = [spec["command"], *(spec.get("args") or ())]
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True)
        return dict(json.loads(done.stdout)["status"])
    except (OSError, subprocess.SubprocessError, ValueError, KeyError) as error:  # Its arguments may be secret.
        raise RemoteError(f"kubeconfig: the plugin {command[0]} gave no credential: {type(error).__name__}") from None

"""Lists pods. That is two endpoints, so the official client, which is larger than the whole layer, stays out."""

import base64
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import requests
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest

from fleetmend.core.config import KubernetesCluster
from fleetmend.core.context import ReferenceReader
from fleetmend.core.errors import FleetmendError, RemoteError, UsageError
from fleetmend.core.listing import ListedPod, Listing
from fleetmend.core.model import Json
from fleetmend.core.state import digest
from fleetmend.core.values import canonical
from fleetmend.moved import superseded_in
from fleetmend.systems import http
from fleetmend.systems.aws import Aws
from fleetmend.systems.kubernetes.kubeconfig import Access, read_kubeconfig

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PAGE = 500
TIMEOUT = 20
LISTING_TIME = 120
"""Seconds for all the pages of one cluster."""

if not TYPE_CHECKING:
    __getattr__ = superseded_in(__name__)


def read_listings(clusters: Sequence[KubernetesCluster], references: ReferenceReader) -> tuple[list[Listing], str]:
    """The listings that arrived whole, and why another did not."""
    listings = []
    failure = ""
    for cluster in clusters:
        try:
            listings.append(read_listing(cluster, references))
        except FleetmendError as error:
            failure = failure or f"no evidence from Kubernetes: {error}"
    return listings, failure


def read_listing(cluster: KubernetesCluster, references: ReferenceReader) -> Listing:
    """Raises unless every page arrived."""
    access = _access(cluster, references)
    context = http.tls(access.ca, access.identity, verify=access.verify, what="kubernetes")
    with http.session(context, access.server_name) as session:
        api = _Api(access, session)
        pods = [_pod(raw) for raw in api.pods() if raw.get("status", {}).get("phase") not in ("Succeeded", "Failed")]
        return Listing(api.identity(), pods, cluster.pod_networks, exclusive=cluster.exclusive)


class _Api:
    def __init__(self, access: Access, session: requests.Session) -> None:
        self._access = access
        self._session = session
        if access.token:
            session.headers["Authorization"] = f"Bearer {http.header(access.token, 'kubernetes: the token')}"

    def pods(self) -> Iterator[Json]:
        query = {"limit": str(PAGE)}
        give_up = time.monotonic() + LISTING_TIME
        while True:
            page = self._get("pods", "PodList", query)
            if "items" not in page or "metadata" not in page:
                raise RemoteError("kubernetes: a page of the list of pods lacks its items or its metadata")
            yield from page["items"] or ()
            if not page["metadata"].get("continue"):
                return
            if page["metadata"]["continue"] == query.get("continue"):
                raise RemoteError("kubernetes: the list of pods repeats a page; does a proxy drop `continue`?")
            if time.monotonic() > give_up:
                raise RemoteError(f"kubernetes: the list of pods did not end within {LISTING_TIME} s")
            query["continue"] = page["metadata"]["continue"]

    def identity(self) -> str:
        """The uid of kube-system lasts as long as its cluster. Without the right to read it, the endpoint stands in."""
        try:
            known_by = self._get("namespaces/kube-system", "Namespace", {})["metadata"]["uid"]
        except RemoteError as error:
            if error.status not in (200, 403, 404):
                raise
            known_by = (self._access.server.rstrip("/"), self._access.ca)
        return digest(known_by)[:10]

    def _get(self, path: str, kind: str, query: dict[str, str]) -> Json:
        url = f"{self._access.server.rstrip('/')}/api/v1/{path}"
        what = f"kubernetes: GET {url}"
        try:
            answer = self._session.get(url, params=query, timeout=TIMEOUT)
            if answer.status_code != 200:
                raise http.rejected(what, answer.status_code, answer.text, self._access.token)
            found = answer.json()
        except requests.JSONDecodeError:
            found = None
        except requests.RequestException as error:
            raise http.unreachable(what, error) from None
        if not isinstance(found, dict) or found.get("kind") != kind:
            raise RemoteError(f"{what}: the answer is not a {kind}; is this the API server?", status=200)
        return found


def _pod(raw: Json) -> ListedPod:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    addresses = {status.get("podIP"), *(entry["ip"] for entry in status.get("podIPs", ()))}
    return ListedPod(
        uid=meta["uid"],
        namespace=meta["namespace"],
        name=meta["name"],
        addresses=tuple(map(canonical, filter(None, addresses))),
        host_name=spec.get("hostname", ""),
        workload=f"{meta['namespace']}/{_application(meta)}",
        node=spec.get("nodeName", ""),
        node_address=canonical(status.get("hostIP", "")),
        host_network=spec.get("hostNetwork", False),
    )


def _application(meta: Json) -> str:
    """What a pod's successors share with it. Two applications that are taken for one only keep an entry longer."""
    labels = meta.get("labels") or {}
    if name := labels.get("app.kubernetes.io/name") or labels.get("app"):
        return str(name)
    for owner in meta.get("ownerReferences") or ():
        # A Deployment makes a new ReplicaSet for each deploy, and a CronJob a new Job for each run.
        return str(owner["name"].rsplit("-", 1)[0] if owner["kind"] in ("ReplicaSet", "Job") else owner["name"])
    return str(meta["name"].partition("-")[0])


def _access(cluster: KubernetesCluster, references: ReferenceReader) -> Access:
    if cluster.eks:
        return _eks(cluster.eks, Aws(region=cluster.region))
    if cluster.kubeconfig:
        return read_kubeconfig(cluster.kubeconfig, cluster.context, references)
    if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        raise UsageError("kubernetes: in_cluster is set, but this is not running in a pod")
    server = f"https://{http.bracketed(host)}:{os.environ.get('KUBERNETES_SERVICE_PORT', 443)}"
    ca, token = (references.file(str(SERVICE_ACCOUNT / name), "kubernetes") for name in ("ca.crt", "token"))
    return Access(server, ca=ca, token=token.strip())


def _eks(name: str, aws: Aws) -> Access:
    """EKS takes a signed, unsent STS request as its token."""
    found = aws.call("eks", "describe_cluster", name=name)["cluster"]
    url = f"{aws.client('sts').meta.endpoint_url}/?Action=GetCallerIdentity&Version=2011-06-15"
    request = AWSRequest("GET", url, headers={"x-k8s-aws-id": name})
    SigV4QueryAuth(aws.session.get_credentials(), "sts", aws.region, expires=60).add_auth(request)
    token = "k8s-aws-v1." + base64.urlsafe_b64encode(request.url.encode()).decode().rstrip("=")
    ca = base64.b64decode(found["certificateAuthority"]["data"]).decode()
    return Access(found["endpoint"], ca=ca, token=token)

"""A real kube-apiserver with RBAC and no nodes. Pods are records, with addresses patched in."""

import base64
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import yaml
from moto.eks.models import eks_backends

from lab import ROOT
from lab.aws.cloud import ACCOUNT, REGION
from lab.clusters.api import Certificates, new_session, request
from lab.process import until
from lab.programs import program


class _EksAuthenticator(BaseHTTPRequestHandler):
    """Stands in for EKS's own: it checks the form of the signed request, and not the signature."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prefix, _, encoded = review["spec"]["token"].partition("k8s-aws-v1.")
        query = parse_qs(urlsplit(base64.urlsafe_b64decode(encoded + "==").decode()).query)
        signed = query.get("X-Amz-SignedHeaders") == ["host;x-k8s-aws-id"] and "X-Amz-Signature" in query
        valid = not prefix and signed and query["Action"] == ["GetCallerIdentity"]
        review["status"] = {"authenticated": valid, "user": {"username": "system:serviceaccount:fleetmend:fleetmend"}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())

    def log_message(self, *_):
        pass


def _kubeconfig(cluster, user):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
    }


class Kubernetes:
    def __init__(self, lab):
        self.lab, self.host = lab, lab.on_premises()
        self._session = lab.closing.enter_context(new_session())
        address, folder = self.host.address, self.host.folder("api")
        self.url, self.certificates, self._admin = (
            f"https://{address}:6443",
            Certificates(folder, address),
            uuid.uuid4(),
        )
        authenticator = ThreadingHTTPServer((address, 0), _EksAuthenticator)
        threading.Thread(target=authenticator.serve_forever, args=(0.05,), daemon=True).start()
        lab.closing.callback(authenticator.server_close)
        lab.closing.callback(authenticator.shutdown)
        hook = _kubeconfig({"server": f"http://{address}:{authenticator.server_port}"}, {})
        (folder / "webhook").write_text(json.dumps(hook))
        (folder / "tokens").write_text(f"{self._admin},admin,1,system:masters\n")
        client, peer = f"http://{address}:2379", f"http://{address}:2380"
        urls = [f"--listen-client-urls={client}", f"--advertise-client-urls={client}", f"--listen-peer-urls={peer}"]
        self.host.run("etcd", [program("etcd"), *urls])
        flags = {
            "etcd-servers": client,
            "bind-address": address,
            "advertise-address": "192.0.2.1",  # It must not be loopback, and nothing calls it.
            "tls-cert-file": self.certificates.cert,
            "tls-private-key-file": self.certificates.key,
            "token-auth-file": "tokens",
            "authentication-token-webhook-config-file": "webhook",
            "authorization-mode": "RBAC",
            "service-account-issuer": "lab",
            "service-account-key-file": self.certificates.key,
            "service-account-signing-key-file": self.certificates.key,
            "service-cluster-ip-range": "192.0.2.0/24",
            "endpoint-reconciler-type": "none",
            "disable-admission-plugins": "ServiceAccount",
        }
        self.host.run("api", [program("kube-apiserver"), *(f"--{key}={value}" for key, value in flags.items())])
        until(lambda: self.api("GET", "api/v1/namespaces/default"), "kube-apiserver")
        for manifest in yaml.safe_load_all((ROOT / "samplecfg/kubernetes.yaml").read_text()):
            self.create(manifest)
        self.token = self.token_of("fleetmend", "fleetmend")

    def token_of(self, namespace, account):
        return self.api("POST", f"api/v1/namespaces/{namespace}/serviceaccounts/{account}/token", {})["status"]["token"]

    def admin_kubeconfig(self):
        return self.kubeconfig(token=str(self._admin))

    def run_statefulsets(self):
        """Starts the real controller, which makes and replaces their pods. No node ever runs those."""
        manager = program("kube-apiserver").with_name("kube-controller-manager")
        flags = ["--controllers=statefulset", "--leader-elect=false", "--secure-port=0"]
        self.host.run("controllers", [manager, f"--kubeconfig={self.admin_kubeconfig()}", *flags])

    def api(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._admin}", "Content-Type": kind}
        return request(method, f"{self.url}/{path}", json=body, headers=headers, session=self._session)

    def create(self, manifest):
        group = f"{'apis' if '/' in manifest['apiVersion'] else 'api'}/{manifest['apiVersion']}"
        space = f"/namespaces/{manifest['metadata']['namespace']}" if "namespace" in manifest["metadata"] else ""
        return self.api("POST", f"{group}{space}/{manifest['kind'].lower()}s?fieldValidation=Strict", manifest)

    def pod(self, name, address, node="k8s-1", phase="Running", replica_set=None, host_network=False):
        """Returns the meta that consul-k8s would give its entries."""
        spec = {"nodeName": node, "hostNetwork": host_network, "containers": [{"name": "app", "image": "app"}]}
        metadata = {"name": name, "namespace": "default"}
        if replica_set:
            owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set, "uid": str(uuid.uuid4())}
            metadata["ownerReferences"] = [owner | {"controller": True}]
        made = self.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        if address:
            self.report(name, address, phase)
        return {"pod-name": name, "k8s-namespace": "default", "pod-uid": made["metadata"]["uid"]}

    def report(self, name, address, phase="Running"):
        """What the pod's kubelet would."""
        status = {"phase": phase, "podIP": address, "podIPs": [{"ip": address}]}
        self.api("PATCH", f"api/v1/namespaces/default/pods/{name}/status", {"status": status})

    def delete(self, name=""):
        self.api("DELETE", f"api/v1/namespaces/default/pods/{name}".rstrip("/") + "?gracePeriodSeconds=0")

    def token_that_only_lists_pods(self):
        name, rbac = {"name": "lister"}, {"apiVersion": "rbac.authorization.k8s.io/v1"}
        account = name | {"namespace": "fleetmend"}
        self.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
        self.create(rbac | {"kind": "ClusterRole", "metadata": name, "rules": rules})
        binding = {"roleRef": name | {"kind": "ClusterRole"}, "subjects": [account | {"kind": "ServiceAccount"}]}
        self.create(rbac | {"kind": "ClusterRoleBinding", "metadata": name} | binding)
        return self.token_of("fleetmend", "lister")

    def kubeconfig(self, changes=None, /, **user):
        """`changes` are to its cluster."""
        path = self.host.directory / f"kubeconfig-{uuid.uuid4().hex}"
        cluster = {"server": self.url, "certificate-authority": f"api/{self.certificates.ca.name}"} | (changes or {})
        path.write_text(yaml.safe_dump(_kubeconfig(cluster, user or {"token": self.token})))
        return str(path)

    def as_eks(self, name):
        role = f"arn:aws:iam::{ACCOUNT}:role/eks"
        self.lab.cloud.client("eks").create_cluster(name=name, roleArn=role, resourcesVpcConfig={})
        cluster = eks_backends[ACCOUNT][REGION].clusters[name]
        cluster.endpoint = self.url
        cluster.certificate_authority = {"data": base64.b64encode(self.certificates.ca.read_bytes()).decode()}

"""How to reach a Kubernetes cluster, as a kubeconfig says it."""

import base64
import json
import os
import subprocess
from typing import Any, NamedTuple

from fleetmend.core.context import ReferenceReader
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.model import Json
from fleetmend.systems.references import local_path


class Access(NamedTuple):
    """An API server, and what to show it."""

    server: str
    ca: str | None
    token: str
    identity: str | None = None
    """A client certificate, followed by its key."""
    verify: bool = True
    server_name: str | None = None


def read_kubeconfig(source: str, context: str | None, references: ReferenceReader) -> Access:
    try:
        return _access(source, context, references)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        lack = f"it has no {error}" if isinstance(error, KeyError) else "it is malformed"
        raise UsageError(f"kubernetes: kubeconfig: {lack}") from None


def _access(source: str, context: str | None, references: ReferenceReader) -> Access:
    from fleetmend.core.yaml_text import read_yaml  # Most stacks have no kubeconfig, and never load the library.

    document = read_yaml(references.file(source, "kubeconfig"), "kubeconfig")
    path = local_path(source)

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
    cluster = named("cluster", chosen["cluster"])
    user = named("user", chosen["user"])
    token = user.get("token") or text(user, "tokenFile") or ""
    certificate_and_key = [text(user, "client-certificate"), text(user, "client-key")]
    if user.get("exec"):
        if path is None:
            raise UsageError("kubeconfig: only a local kubeconfig may run a credential plugin")
        granted = _plugin(user["exec"])
        token = granted.get("token", "")
        certificate_and_key = [granted.get("clientCertificateData"), granted.get("clientKeyData")]
    if cluster.get("proxy-url"):
        raise UsageError("kubeconfig: proxy-url is not supported; give fleetmend a direct route to the API server")
    for unsupported in ("auth-provider", "password"):
        if user.get(unsupported) and not token and not any(certificate_and_key):
            raise UsageError(
                f"kubeconfig: {unsupported} is not supported; use a token, a certificate or an exec plugin"
            )
    return Access(
        server=cluster["server"],
        ca=text(cluster, "certificate-authority"),
        token=token.strip(),
        identity="\n".join(filter(None, certificate_and_key)) or None,
        verify=cluster.get("insecure-skip-tls-verify") is not True,
        server_name=cluster.get("tls-server-name"),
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

"""Does for one pod what a kubelet would, from what the API server holds."""

import base64

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"

# Python loads this before the command. It moves the one path that no setting names.
_SITE = """
from pathlib import Path
from fleetmend.systems import kubernetes
assert kubernetes.SERVICE_ACCOUNT == Path({real!r})
kubernetes.SERVICE_ACCOUNT = Path({moved!r})
"""


def start(pod, k8s, root, image):
    namespace, spec = pod["metadata"]["namespace"], pod["spec"]
    (container,) = spec["containers"]

    def data(kind, name):
        return k8s.api("GET", f"api/v1/namespaces/{namespace}/{kind}/{name}")["data"]

    def secret(name):
        return {key: base64.b64decode(value).decode() for key, value in data("secrets", name).items()}

    def files(volume):
        if "configMap" in volume:
            return {key: root.moved(text) for key, text in data("configmaps", volume["configMap"]["name"]).items()}
        values = secret(volume["secret"]["secretName"])
        return {item["path"]: values[item["key"]] for item in volume["secret"].get("items", ())} or values

    def value(variable):
        if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
            return secret(reference["name"])[reference["key"]]
        return variable["value"]

    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    for mount in container["volumeMounts"]:
        volume = volumes[mount["name"]]
        if "persistentVolumeClaim" in volume or "emptyDir" in volume:
            root.mount(mount["mountPath"])
        else:
            for name, text in files(volume).items():
                root.write(f"{mount['mountPath']}/{name}", text)
    if spec["automountServiceAccountToken"]:
        root.write(f"{SERVICE_ACCOUNT}/token", k8s.token_of(namespace, spec["serviceAccountName"]))
        root.write(f"{SERVICE_ACCOUNT}/ca.crt", k8s.certificates.ca.read_text())
    root.write("/secrets/site/sitecustomize.py", _SITE.format(real=SERVICE_ACCOUNT, moved=root.moved(SERVICE_ACCOUNT)))

    cluster = {"KUBERNETES_SERVICE_HOST": k8s.host.address, "KUBERNETES_SERVICE_PORT": "6443"}
    own = {variable["name"]: value(variable) for variable in container["env"]}
    root.env = image.env | cluster | own | {"PYTHONPATH": "/secrets/site"}
    root.serve(container["command"] + container["args"])

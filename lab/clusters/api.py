"""The lab's own view of a cluster. It shares no code with the product, so that it can judge it."""

import ssl
import warnings
from contextlib import nullcontext

import requests
import trustme
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InsecureRequestWarning
from urllib3.util import create_urllib3_context

from lab import LabError


class Certificates:
    """A private CA with a server certificate that names `name` and not the address, as HashiCorp's do."""

    def __init__(self, directory, name):
        self.name = name
        self.ca, self.cert, self.key = (directory / f"{name}.{suffix}" for suffix in ("ca", "crt", "key"))
        authority = trustme.CA()
        leaf = authority.issue_cert(name)
        authority.cert_pem.write_to_path(self.ca)
        leaf.cert_chain_pems[0].write_to_path(self.cert)
        leaf.private_key_pem.write_to_path(self.key)
        for path in (self.ca, self.cert, self.key):
            path.chmod(0o644)

    def settings(self):
        files = {"ca_cert": self.ca, "client_cert": self.cert, "client_key": self.key}
        return {key: str(path) for key, path in files.items()} | {"server_name": self.name}


class _Unverified(HTTPAdapter):
    """Without a context of its own, each connection would load the system's authorities, which is slow."""

    def init_poolmanager(self, *arguments, **options):
        super().init_poolmanager(*arguments, ssl_context=create_urllib3_context(cert_reqs=ssl.CERT_NONE), **options)


def new_session():
    """It keeps its connections: a handshake costs several times more than a call. Use it with one certificate."""
    session = requests.Session()
    session.trust_env = False
    session.mount("https://", _Unverified())
    return session


def request(method, url, *, session=None, certificates=None, allow=(), unhealthy=False, raw=False, **arguments):
    """Without a `session`, it has a connection of its own."""
    warnings.filterwarnings("ignore", "Unverified HTTPS request is being made to host '127.", InsecureRequestWarning)
    with nullcontext(session) if session else new_session() as used:
        identity = (str(certificates.cert), str(certificates.key)) if certificates else None
        arguments.setdefault("timeout", 30)
        answer = used.request(method, url, cert=identity, verify=False, allow_redirects=False, **arguments)
    if answer.status_code in allow:
        return None
    if answer.status_code >= 300 and not (unhealthy and answer.status_code == 429):
        raise LabError(f"{method} {url}: {answer.status_code} {answer.text[:500]}")
    if raw:
        return answer.content
    return answer.json() if answer.content else None

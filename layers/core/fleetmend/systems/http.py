"""An HTTP session that goes where it was told and nowhere else: no redirects, no proxies, no ambient trust."""

import json
import re
import ssl
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import requests
from requests.adapters import HTTPAdapter

from fleetmend.core.config import Endpoint
from fleetmend.core.context import ReferenceReader
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.moved import superseded_in
from fleetmend.systems.calls import THREADS
from fleetmend.systems.time_limit import POOLS, RetryInTime, limited

if not TYPE_CHECKING:
    __getattr__ = superseded_in(__name__)

IN_BETWEEN = "does a proxy or a sign-in page answer in its place?"


class _Adapter(HTTPAdapter):
    """Takes all of its TLS settings from one context, and keeps each call within its timeout."""

    def __init__(self, context: ssl.SSLContext | None, server_name: str | None, *, retries: bool) -> None:
        self._tls = {"ssl_context": context, "server_hostname": server_name}
        if context and context.verify_mode == ssl.CERT_NONE:
            self._tls["cert_reqs"] = "CERT_NONE"
        # A write is sent again only if it never left: its effect is read back instead.
        retry = RetryInTime(
            total=2,
            other=0,
            backoff_factor=0.2,
            allowed_methods=["GET"],
            status_forcelist=[429, 502, 503, 504],
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        super().__init__(max_retries=retry if retries else 0, pool_maxsize=THREADS)
        self.poolmanager.pool_classes_by_scheme = POOLS

    def send(self, request: Any, stream: bool = False, timeout: Any = None, *others: Any, **options: Any) -> Any:
        seconds = timeout if isinstance(timeout, int | float) else None
        with limited(seconds, streamed=stream):
            return super().send(request, stream, timeout, *others, **options)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, verify, cert)
        tls_options = self._tls if host["scheme"] == "https" else {}
        return host, tls_options

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The context decides. The library would add its bundle of public authorities to a private one."""


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """No redirect is followed. Consul redirects `x//y` to `x/y`, which is another service."""


def session(
    context: ssl.SSLContext | None, server_name: str | None = None, *, retries: bool = True
) -> requests.Session:
    made = _Session()
    made.trust_env = False
    adapter = _Adapter(context, server_name, retries=retries)
    made.mount("http://", adapter)
    made.mount("https://", adapter)
    return made


def tls(ca: str | None, identity: str | None, *, verify: bool, what: str) -> ssl.SSLContext:
    """`identity` is a certificate followed by its key."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if not verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif ca is None:
            context.load_default_certs()
        else:
            context.load_verify_locations(cadata=ca.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise UsageError(f"{what}: the CA file holds no PEM certificate") from None
    if identity:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.write(identity)
            file.flush()
            try:
                context.load_cert_chain(file.name, password="")
            except ssl.SSLError:
                raise UsageError(f"{what}: the client certificate and key are not a pair in unencrypted PEM") from None
    return context


def endpoint_tls(endpoint: Endpoint, references: ReferenceReader, what: str) -> ssl.SSLContext:
    ca = references.file(endpoint.ca_cert, f"{what}: ca_cert") if endpoint.ca_cert else None
    identity = None
    if endpoint.client_cert and endpoint.client_key:
        certificate = references.file(endpoint.client_cert, f"{what}: client_cert")
        key = references.file(endpoint.client_key.get_secret_value(), f"{what}: client_key")
        identity = f"{certificate}\n{key}"
    return tls(ca, identity, verify=endpoint.verify, what=what)


def header(token: str, what: str) -> str:
    """The token, if it can be sent as a header. The HTTP library's own error would show it."""
    if not re.fullmatch(r"[!-~]*", token):
        raise UsageError(f"{what} holds a space, a line break or a character outside ASCII")
    return token


def bracketed(host: str) -> str:
    """The host as a URL has it: an IPv6 address goes in brackets."""
    return f"[{host}]" if ":" in host else host


def array_items(answer: requests.Response) -> Iterator[tuple[Any, str]]:
    """Each object of a JSON array with its own text, as it arrives. Parsed whole, a large one would not fit."""
    answer.encoding = "utf-8"
    decoder = json.JSONDecoder()
    unparsed = ""
    has_begun = False
    for chunk in answer.iter_content(1 << 20, decode_unicode=True):
        unparsed += chunk
        if not has_begun and unparsed.lstrip().startswith("<"):  # A page's script could pass for an object.
            raise requests.RequestException(f"the answer is a web page, and not JSON; {IN_BETWEEN}")
        has_begun = True
        end = 0
        while (start := unparsed.find("{", end)) >= 0:
            try:
                item, end = decoder.raw_decode(unparsed, start)
            except ValueError:
                break  # The rest of this object is in a later chunk.
            yield item, unparsed[start:end]
        unparsed = unparsed[end:]
    if unparsed.replace("[", "", 1).strip() not in ("]", "null"):
        raise requests.RequestException("the answer is not a whole JSON array")


def unreachable(what: str, error: BaseException) -> RemoteError:
    """Name the innermost cause, without the three layers that the library wraps around it."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return RemoteError(f"{what}: {error}", code="tls" if isinstance(error, ssl.SSLError) else "unreachable")


def rejected(what: str, status: int, body: str, token: str) -> RemoteError:
    """The error for an answer with a bad status. It quotes the start of the body, and never the token."""
    if token:
        body = body.replace(token, "[token]")
    text = " ".join(body.split())
    code = "tls" if "HTTP request to an HTTPS" in text else ""  # Go's answer to the wrong scheme.
    if text.startswith("<") and not code:
        title = re.search(r"<title[^<>]*>([^<]{1,80})", text[:10_000], re.IGNORECASE)
        page = f"the web page {title[1].strip()!r}" if title else "a web page"
        return RemoteError(f"{what}: HTTP {status} with {page}; {IN_BETWEEN}", status=status)
    if 300 <= status < 400 and not text:
        text = f"redirects elsewhere; {IN_BETWEEN}"
    return RemoteError(f"{what}: HTTP {status} {text[:200]}".rstrip(), status=status, code=code)

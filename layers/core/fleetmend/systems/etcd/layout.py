"""Where a member listens, which files it reads and what restarts it. The config wins over what its process says."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from fleetmend.core.config import HOST_PATH, UNIT, EtcdCluster, TlsFiles
from fleetmend.systems.etcd.facts import Facts
from fleetmend.systems.etcd.flags import Unusable, Url, read_flags, urls
from fleetmend.systems.etcd.member import CaFile

_SUPERVISED = "If the kubelet, Docker or another supervisor starts etcd again when it ends, set `supervised: true`"
_TLS_FLAGS = ("cert-file", "key-file", "trusted-ca-file")
_CONTAINER_CLIENTS = ("docker", "podman", "conmon", "nerdctl", "ctr", "bash", "dash")
"""What a unit runs that starts a container, itself or through a script."""


@dataclass(frozen=True, kw_only=True)
class Port:
    """The client port or the peer port."""

    url: Url
    """Where the member's own host calls it."""
    advertised: tuple[Url, ...] = ()
    files: TlsFiles | None
    """None if it has no TLS, or etcd makes its own certificate."""
    ca_file: CaFile


@dataclass(frozen=True, kw_only=True)
class Layout:
    """One member."""

    client: Port
    peer: Port
    health_url: Url
    unit: str
    user: str
    """Empty if the host has no name for it."""
    problem: str = ""
    """Why the rest cannot be relied on. No command but a clean-up is then sent."""
    cannot_restart: str = ""
    not_found: str = ""
    """Why no process was found on the client port, as far as the host could tell."""

    @property
    def ports(self) -> dict[str, Port]:
        return {"client": self.client, "peer": self.peer}

    @property
    def for_peers(self) -> Url | None:
        """Where the other members call its peer port."""
        return next((url for url in (*self.peer.advertised, self.peer.url) if not url.is_local), None)


def assumed(config: EtcdCluster, address: str) -> Layout:
    """What the config alone says: both ports on the host's address, with TLS and a trusted CA."""

    def port(number: int, files: TlsFiles | None) -> Port:
        ca_file = CaFile.LOADED if files and files.ca else CaFile.NONE
        return Port(url=Url("https", _in_url(address), number), files=files, ca_file=ca_file)

    client = port(config.client_port, config.files)
    peer = port(config.peer_port, config.peer_files or config.files)
    return Layout(client=client, peer=peer, health_url=client.url, unit=config.unit, user=config.user)


def read_layout(facts: Facts, config: EtcdCluster) -> Layout:
    """From what the operation `locate` prints."""
    layout = replace(assumed(config, facts.text("address")), not_found=_why_not_found(facts, config))
    if not facts.has("pid"):
        if config.supervised:
            layout = replace(layout, cannot_restart=layout.not_found)
        return layout if config.files else replace(layout, problem=layout.not_found)
    try:
        return _of_process(facts, config)
    except Unusable as why:
        return replace(layout, problem=str(why))


def _why_not_found(facts: Facts, config: EtcdCluster) -> str:
    port = config.client_port
    if facts.text("etcds") != "0":
        return f"no etcd listens on {facts.text('address')}:{port}, and others do on that port of other addresses"
    if facts.text("sockets") == "0":
        return f"nothing listens on port {port}; etcd is down, or `client_port` is another"
    if facts.text("login") != "root":
        return f"port {port} is open, but {facts.text('login')} cannot see an etcd behind it; set `sudo: true`"
    return f"port {port} belongs to no process named etcd; a container needs the host's network"


def _of_process(facts: Facts, config: EtcdCluster) -> Layout:
    flags = read_flags(facts)
    for flag in ("client-cert-file", "peer-client-cert-file"):
        if flag in flags:
            raise Unusable(
                f"etcd has a separate client certificate (--{flag}), which fleetmend cannot check or replace"
            )
    address = _in_url(facts.text("address"))
    # --listen-client-http-urls takes /health and /metrics off the client port.
    for_http = [_callable(url, "127.0.0.1") for url in urls(flags, "listen-client-http-urls")]
    for_clients = [_callable(url, "127.0.0.1") for url in urls(flags, "listen-client-urls")]
    listens = [*for_http, *(for_clients or [Url("http", "localhost", config.client_port)])]
    client_url = next((url for url in listens if url.scheme == "https"), listens[0])

    advertised = urls(flags, "initial-advertise-peer-urls")
    peer_url = next(iter(urls(flags, "listen-peer-urls")), Url("http", "localhost", 2380))
    # A peer port turns away a caller whose address is not in its certificate, as the loopback address often is not.
    peer_url = _callable(peer_url, next((url.host for url in advertised if not url.is_local), address))
    if "peer_port" in config.model_fields_set:
        peer_url = peer_url._replace(port=config.peer_port)
        advertised = [url._replace(port=config.peer_port) for url in advertised]
    # `files` also stands for the peer port, unless etcd has been given other files there.
    shares_files = "cert-file" not in flags or all(flags.get(flag) == flags.get(f"peer-{flag}") for flag in _TLS_FLAGS)

    def port(prefix: str, url: Url, advertised: list[Url], given: TlsFiles | None) -> Port:
        files = _files(flags, prefix, facts.text("directory"), given) if url.scheme == "https" else None
        ca_file = CaFile.LOADED if _ca_flag(flags, prefix) else CaFile.UNREAD
        ca_file = ca_file if files and files.ca else CaFile.NONE
        return Port(url=url, advertised=tuple(advertised), files=files, ca_file=ca_file)

    unit = config.unit if "unit" in config.model_fields_set else _name(facts.text("own-unit")) or config.unit
    return Layout(
        client=port("", client_url, urls(flags, "advertise-client-urls"), config.files),
        peer=port("peer-", peer_url, advertised, config.peer_files or (config.files if shares_files else None)),
        health_url=listens[0],
        unit=unit,
        user=config.user if "user" in config.model_fields_set else _name(facts.text("user")),
        cannot_restart=_why_it_cannot_restart(facts, config, unit),
        not_found=_why_not_found(facts, config),
    )


def _files(flags: Mapping[str, str], prefix: str, directory: str, given: TlsFiles | None) -> TlsFiles | None:
    def path(text: str) -> str:
        absolute = posixpath.join(directory, text)
        absolute = "/" + "/".join(part for part in absolute.split("/") if part not in ("", "."))
        if not re.fullmatch(HOST_PATH, absolute):
            raise Unusable(f"etcd reads {absolute!r}; fleetmend takes only paths of letters, digits and _.@+-")
        return absolute

    cert, key, ca = flags.get(f"{prefix}cert-file"), flags.get(f"{prefix}key-file"), _ca_flag(flags, prefix)
    if not cert or not key:
        return None
    if given and (given.ca or not ca):
        return given
    if given:
        return TlsFiles(cert=given.cert, key=given.key, ca=path(ca))
    return TlsFiles(cert=path(cert), key=path(key), ca=path(ca) if ca else None)


def _ca_flag(flags: Mapping[str, str], prefix: str) -> str:
    """Up to etcd 3.3 it has a second name."""
    return flags.get(f"{prefix}trusted-ca-file") or flags.get(f"{prefix}ca-file", "")


def _why_it_cannot_restart(facts: Facts, config: EtcdCluster, unit: str) -> str:
    if facts.has("config-changed"):
        return (
            "its config file has changed since it started, so it might not start again. "
            "Check that file, and restart the member by hand"
        )
    return "" if config.supervised or unit == facts.text("own-unit") else _wrong_unit(facts, unit)


def _wrong_unit(facts: Facts, unit: str) -> str:
    """A restart of another unit would load nothing, and might take down a member of another cluster."""
    main, program = facts.text("unit.pid"), facts.text("unit.program")
    if main in ("", "0"):
        return f"no systemd unit {unit} runs there. Set `unit`. {_SUPERVISED}"
    # A unit that runs `docker run` is not among the container's ancestors.
    runs_its_container = facts.has("contained") and program in _CONTAINER_CLIENTS
    if main in facts.all("lineage") or runs_its_container:
        return ""
    return (
        f"the unit {unit} runs process {main} ({program}), and the etcd on the client port is {facts.text('pid')}. "
        f"Set `unit`. {_SUPERVISED}"
    )


def _callable(url: Url, host: str) -> Url:
    return url._replace(host=host) if url.is_wildcard else url


def _in_url(address: str) -> str:
    address = address.partition("%")[0]
    return f"[{address}]" if ":" in address else address or "127.0.0.1"


def _name(text: str) -> str:
    """Of a unit or a user, if a command can carry it."""
    return text if re.fullmatch(UNIT, text) else ""

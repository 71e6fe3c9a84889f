"""The configuration's shape. `config_source` reads it.

A default that is a model comes from a factory, so that no validator is built while a function starts.
"""

from typing import Annotated, Any, ClassVar, Literal, Protocol, Self

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo, field_validator, model_validator

from fleetmend.core.values import (
    Duration,
    InstanceId,
    M,
    Matching,
    Name,
    Network,
    OneOrMore,
    Share,
    Strict,
    url,
    validated,
)
from fleetmend.core.window import checked

Region = Annotated[str, Matching(r"[a-z]{2,4}(-[a-z]+)+-\d", "a region such as us-east-1")]
RoleArn = Annotated[str, Matching(r"arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+", "the ARN of an IAM role")]
VpcId = Annotated[str, Matching(r"vpc-[0-9a-f]{8,17}", "a VPC id such as vpc-0123456789abcdef0")]
HOST_PATH = r"(/[A-Za-z0-9_.@+-]+){1,30}"
UNIT = r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,99}"
HostPath = Annotated[str, Matching(HOST_PATH, "an absolute path of letters, digits and _.@+-")]
Unit = Annotated[str, Matching(UNIT, "a name of letters, digits and _.@-")]
AcmArn = Annotated[str, Matching(r"arn:aws[a-z-]*:acm:[a-z0-9-]+:[0-9]{12}:certificate/[0-9a-f-]{36}", "an ACM ARN")]
SshHost = Annotated[
    str,
    Matching(
        r"([A-Za-z0-9_][A-Za-z0-9_.-]{0,63}@)?[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}",
        "a host such as etcd1 or admin@10.0.0.5; a port or an IPv6 address goes in the ssh config",
    ),
]
Port = Annotated[int, Field(ge=1, le=65535)]
Window = Annotated[str, AfterValidator(checked)]
FixMode = Literal["plan", "apply", "off"]
MinVoters = Annotated[int, Field(ge=1, le=100, strict=True)]

RAFT_SYSTEMS = ("nomad", "vault", "etcd", "consul")
"""The keys whose clusters vote, in the order in which a host leaves them. The others may find their peers in Consul."""


class Voting(Protocol):
    """What the config says of any cluster whose servers vote."""

    @property
    def name(self) -> str: ...

    @property
    def address(self) -> str:
        """Where fleetmend finds it."""

    @property
    def min_voters(self) -> int | None: ...


class PeerSettings(Voting, Protocol):
    """The same for a raft without gossip."""

    @property
    def joins_unattended(self) -> bool: ...


class Account(Strict):
    """An AWS account in which to look for hosts. By default, the caller's own account and region."""

    role: RoleArn | None = None
    external_id: str | None = None
    regions: tuple[Region, ...] = Field((), max_length=40)
    vpcs: tuple[VpcId, ...] = Field((), max_length=200)


class Limits(Strict):
    """The cap: how many targets may go on weak evidence in one window. The larger of count and share applies."""

    count: int = Field(5, ge=0, strict=True)
    share: Share = 0.2
    window: Duration = Field(3600, gt=0)


class FixSettings(Strict):
    """What one fix does otherwise than the rest."""

    limits: Limits = Field(default_factory=Limits)
    """A key that is left out comes from the general `limits`."""
    mode: FixMode | None = None
    """By default the stack's `Mode`, or that of `serve`."""
    window: Window | None = None
    """When it may begin to change things. By default, at any time."""

    @field_validator("mode", mode="before", json_schema_input_type=FixMode | Literal[False])
    @classmethod
    def _off_without_quotes(cls, value: object) -> object:
        """YAML reads a bare `off` as false. A key with no value was meant to say something."""
        if value is True or value is None:
            raise ValueError("expected plan, apply or off")
        return "off" if value is False else value


class Endpoint(Strict):
    """An HTTP API. The token is a value or a reference; the TLS files are paths or references."""

    ports: ClassVar[tuple[int, int]]
    """The usual port without TLS, and with it."""

    name: Name = "default"
    token: SecretStr | None = None
    ca_cert: str | None = None
    client_cert: str | None = None
    client_key: SecretStr | None = None
    server_name: str | None = None
    verify: bool = True
    timeout: Duration = Field(10, gt=0, le=60)
    address: str

    @field_validator("address")
    @classmethod
    def _complete(cls, address: str, info: ValidationInfo) -> str:
        tls = any(info.data.get(key) for key in ("ca_cert", "client_cert", "server_name"))
        plain_port, tls_port = cls.ports
        return url(address, tls=tls, port=tls_port if tls else plain_port)

    @model_validator(mode="after")
    def _pair(self) -> Self:
        if bool(self.client_cert) != bool(self.client_key):
            raise ValueError("client_cert and client_key go together")
        return self


class RaftCluster(Endpoint):
    """A cluster whose servers vote."""

    min_voters: MinVoters | None = None
    """No healthy voter is retired if fewer would be left. Unset, going below three is only a warning."""


class KubernetesCluster(Strict):
    """A Kubernetes cluster whose pods register in Consul."""

    kubeconfig: str | None = None
    context: str | None = None
    in_cluster: bool = False
    eks: Annotated[str, Matching(r"[0-9A-Za-z][\w-]{0,99}", "an EKS cluster's name")] | None = None
    region: Region | None = None
    pod_networks: Annotated[tuple[Network, ...], OneOrMore] = ()
    exclusive: bool = False

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        given = [way for way in (self.kubeconfig, self.in_cluster, self.eks) if way]
        if len(given) != 1:
            raise ValueError("expected exactly one of kubeconfig, in_cluster and eks")
        return self


class ServiceRule(Strict):
    """One service's own settings, in place of the general ones."""

    critical_for: Duration | None = None


class Zombies(Strict):
    """When a service instance counts as dead, and how to reach the agent that owns it."""

    critical_for: Duration | None = None
    services: dict[str, ServiceRule] = Field({})
    ignore: Annotated[tuple[str, ...], OneOrMore] = ()
    agent_networks: Annotated[tuple[Network, ...], OneOrMore] = ()
    agent_scheme: Literal["http", "https"] | None = None
    agent_port: Port | None = None
    agent_server_name: str | None = None

    def critical_for_service(self, name: str) -> float | None:
        return self.services[name].critical_for if name in self.services else self.critical_for


class ConsulCluster(RaftCluster):
    """One Consul datacenter."""

    ports = (8500, 8501)

    namespace: Annotated[str, Matching(r"\*|[\w-]{1,64}", "a namespace, or * for all")] | None = None
    partition: Name | None = None
    zombies: Zombies = Field(default_factory=Zombies)
    kubernetes: Annotated[tuple[KubernetesCluster, ...], OneOrMore] = Field((), max_length=100)


class RollSettings(Strict):
    """How many hosts are replaced at a time, and how long each phase may take."""

    batch: int = Field(1, ge=1, le=100, strict=True)
    join_timeout: Duration = 900
    place_timeout: Duration = 300
    drain_timeout: Duration = 3600
    surge: int | None = Field(None, ge=1, le=10_000, strict=True)
    """The most extra clients that a group has at a time. Unset, a group may double."""


class JoinSettings(Strict):
    """What becomes of a new host that does not join its clusters."""

    timeout: Duration = Field(900, ge=1)
    """After this long it is announced."""
    abandon: bool = False
    """Auto Scaling is then told to terminate it, under the cap. Otherwise it stays held."""


class NomadCluster(RaftCluster):
    """One Nomad region."""

    ports = (4646, 4646)

    region: Name | None = None
    management_token: SecretStr | None = None
    server_port: Port = 4646
    drain_deadline: Duration = Field(900, ge=1)
    roll: RollSettings = Field(default_factory=RollSettings)


class VaultCluster(RaftCluster):
    """One Vault or OpenBao cluster. It takes a `token`, or logs in with the caller's AWS identity as `aws_role`."""

    ports = (8200, 8200)

    aws_role: Annotated[str, Matching(r"\w[\w.@-]{0,199}", "the name of a role of Vault's AWS login")] | None = None
    aws_mount: Annotated[str, Matching(r"\w[\w-]*(/\w[\w-]*)*", "a mount path such as aws")] = "aws"
    aws_server_id: Annotated[str, Matching(r"[!-~]{1,253}", "the login's iam_server_id_header_value")] | None = None
    aws_sts_region: Region | None = None
    """The login's `sts_region`, if it does not use STS's global address."""
    peers: Literal["report", "remove"] = "remove"
    """What becomes of a terminated host's peer. Do not remove it if its disk goes to the replacement."""
    node_port: Port = 8200
    """The API's port on each node, where `address` may be a load balancer."""
    joins_unattended: bool = False
    """Your word that a new host joins by itself, although it has a Shamir seal or a fixed name. A roll needs that."""

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if self.token and self.aws_role:
            raise ValueError("expected token or aws_role, not both")
        return self


class Selector(Strict):
    """Instances of the caller's account and region, by id or by tags."""

    instances: Annotated[tuple[InstanceId, ...], OneOrMore] = Field((), max_length=100)
    tags: dict[str, str] = Field({})

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.instances and self.tags:
            raise ValueError("expected instances or tags, not both")
        return self


class SshHosts(Strict):
    """Hosts that the system's `ssh` reaches, with the user's own ssh config unless `config_file` names another."""

    hosts: Annotated[tuple[SshHost, ...], OneOrMore] = Field(min_length=1, max_length=100)
    config_file: str | None = None
    sudo: bool = False

    @field_validator("hosts")
    @classmethod
    def _distinct(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(hosts)) < len(hosts):
            raise ValueError("a host is listed twice")
        return hosts


class TlsFiles(Strict):
    """Where a certificate, its key and its authority are on a host."""

    cert: HostPath
    key: HostPath
    ca: HostPath | None = None


class Dependant(Selector):
    """A systemd unit that is restarted when etcd gets a new CA, and the hosts that run it."""

    unit: Unit
    hosts: Annotated[tuple[SshHost, ...], OneOrMore] = Field((), max_length=100)
    """In place of instances or tags, if the members are reached over SSH."""
    ca: HostPath | None = None
    """The CA file by which it checks etcd's certificate. A new CA is added to it before the restart."""


class EtcdCluster(Selector):
    """One etcd cluster: its hosts, its certificates, and when a member may be restarted."""

    name: Name = "default"
    ssh: SshHosts | None = None
    supervised: bool = False
    """Restart a member by SIGTERM, and wait for its supervisor to start it again."""
    files: TlsFiles | None = None
    """If left out, each member's process says them. So it is with `unit`, `user` and `peer_port`."""
    peer_files: TlsFiles | None = None
    puppet: HostPath | None = None
    acm: AcmArn | dict[InstanceId, AcmArn] | None = None
    unit: Unit = "etcd"
    user: Unit = "etcd"
    client_port: Port = 2379
    peer_port: Port = 2380
    restart: Literal["stale", "always"] = "stale"
    allow_downtime: bool = False
    coordinated_restart: bool = False
    dependants: tuple[Dependant, ...] = Field((), max_length=20)
    window: Window | None = None
    settle: Duration = Field(30, le=3600)
    timeout: Duration = Field(120, gt=0)
    stable_for: Duration = Field(5, le=3600)
    warn_before: Duration = 30 * 86400
    members: Literal["report", "remove"] = "report"
    """What becomes of a terminated host's member. Do not remove it if its disk goes to the replacement."""
    min_voters: MinVoters | None = None
    """No healthy voter is let go if fewer would be left. Unset, going below three is only a warning."""
    joins_unattended: bool = False
    """Your word that a new host joins by itself, although members go by fixed names. A roll needs that."""

    @property
    def host_tags(self) -> dict[str, str]:
        """By which its hosts are found, unless they are listed."""
        return self.tags or {"fleetmend:etcd": self.name}

    @property
    def address(self) -> str:
        """It has no endpoint, since it is reached through its hosts."""
        listed = self.ssh.hosts if self.ssh else self.instances
        tags = [f"{key}={value}" for key, value in self.host_tags.items()]
        return f"the hosts {', '.join(listed)}" if listed else f"the hosts tagged {', '.join(tags)}"

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.puppet and self.acm:
            raise ValueError("expected puppet or acm, not both")
        in_one_file = any(files and files.cert == files.key for files in (self.files, self.peer_files))
        if in_one_file and (self.puppet or self.acm):
            raise ValueError("a certificate and its key must be separate files to be installed")
        return self

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        selectors: list[Selector] = [self, *self.dependants]
        if self.ssh and any(selector.instances or selector.tags for selector in selectors):
            raise ValueError("with ssh, the members and the dependants take `hosts`, and no instances or tags")
        if not self.ssh and any(dependant.hosts for dependant in self.dependants):
            raise ValueError("a dependant's `hosts` are reached as the members are, so the cluster needs `ssh`")
        if self.ssh and isinstance(self.acm, dict):
            raise ValueError("with ssh, acm takes one ARN, since the hosts have no instance ids")
        return self


class SaltMaster(Selector):
    """Salt masters: the one on this host, those that `ssh` reaches, or the instances that are selected."""

    name: Annotated[str, Matching(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}", "up to 40 letters, digits and _.-")] = "default"
    local: bool = False
    ssh: SshHosts | None = None
    config_dir: HostPath = "/etc/salt"
    settle: Duration = Field(5, le=3600)
    deadline: Duration = 300
    timeout: Duration = Field(10, gt=0, le=15)
    batch: int = Field(500, ge=1, le=1000, strict=True)
    rate: float = Field(200, gt=0)
    restart_minions: bool = False
    delete_keys: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.local and (self.instances or self.tags):
            raise ValueError("a local master takes no instances or tags")
        if self.ssh and (self.local or self.instances or self.tags):
            raise ValueError("`ssh` names the masters, so leave out local, instances and tags")
        if self.batch > 20 * self.rate:
            raise ValueError("a batch may take 20 s at most: lower batch or raise rate")
        return self


class Notify(Strict):
    """Where `apply` and `serve` send their news. The webhook's URL is a value or a reference."""

    webhook: SecretStr | None = None


class Config(Strict):
    """The clusters to look after, where their hosts are, and the limits on what may be removed."""

    accounts: tuple[Account, ...] = Field(default_factory=lambda: (Account(),), max_length=100)
    grace: Duration = 600
    limits: Limits = Field(default_factory=Limits)
    retention: Duration = Field(90 * 86400, ge=86400)
    consul: tuple[ConsulCluster, ...] = Field((), max_length=100)
    nomad: tuple[NomadCluster, ...] = Field((), max_length=100)
    etcd: tuple[EtcdCluster, ...] = Field((), max_length=100)
    vault: tuple[VaultCluster, ...] = Field((), max_length=100)
    salt: tuple[SaltMaster, ...] = Field((), max_length=100)
    roll: RollSettings = Field(default_factory=RollSettings)
    """For every roll. A key in a Nomad cluster's own `roll` wins."""
    join: JoinSettings = Field(default_factory=JoinSettings)
    notify: Notify = Field(default_factory=Notify)
    stack: Name = "fleetmend"
    fixes: dict[Name, FixSettings] = Field({})
    plugins: dict[Name, dict[str, Any] | None] = Field({}, repr=False)
    """Each plugin's own section. One config serves many functions, and only those that have a plugin can check it."""

    def section(self, plugin: str, model: type[M]) -> M:
        return validated(model, self.plugins.get(plugin) or {}, f"plugins: {plugin}")

    def settings_for(self, fix: str) -> FixSettings:
        return self.fixes.get(fix) or FixSettings()

    def limits_for(self, fix: str) -> Limits:
        own = self.settings_for(fix).limits
        return self.limits.model_copy(update=own.model_dump(exclude_unset=True))

    @field_validator(*RAFT_SYSTEMS, "salt")
    @classmethod
    def _distinct(cls, clusters: tuple[Any, ...]) -> tuple[Any, ...]:
        # Leases and ledgers go by name, so one cluster under two names would have two actors.
        names = [cluster.name for cluster in clusters]
        places = [_place(cluster) for cluster in clusters if isinstance(cluster, Endpoint)]
        for key, values in (("name", names), ("address", places)):
            if len(set(values)) < len(values):
                raise ValueError(f"two clusters have the same {key}")
        return clusters


def _place(cluster: Endpoint) -> tuple[str, str | None]:
    """One address can serve several regions or partitions."""
    match cluster:
        case NomadCluster():
            return cluster.address, cluster.region
        case ConsulCluster():
            return cluster.address, cluster.partition
    return cluster.address, None

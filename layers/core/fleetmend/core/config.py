"""The configuration's shape. `config_source` reads it."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from fleetmend.core.values import Duration, Name, Network, OneOrMore, Share, Strict, matching, url

Region = Annotated[str, matching(r"[a-z]{2,4}(-[a-z]+)+-\d", "a region such as us-east-1")]
RoleArn = Annotated[str, matching(r"arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+", "the ARN of an IAM role")]
VpcId = Annotated[str, matching(r"vpc-[0-9a-f]{8,17}", "a VPC id such as vpc-0123456789abcdef0")]
Port = Annotated[int, Field(ge=1, le=65535)]


class Account(Strict):
    role: RoleArn | None = None
    external_id: str | None = None
    regions: tuple[Region, ...] = Field((), max_length=40)
    vpcs: tuple[VpcId, ...] = Field((), max_length=200)


class Limits(Strict):
    count: int = Field(5, ge=0, strict=True)
    share: Share = 0.2
    window: Duration = Field(3600, gt=0)


class Endpoint(Strict):
    """An HTTP API. The token is a value or a reference; the TLS files are paths or references."""

    ports: ClassVar[tuple[int, int]]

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
        return url(address, tls=tls, port=cls.ports[tls])

    @model_validator(mode="after")
    def _pair(self) -> Self:
        if bool(self.client_cert) != bool(self.client_key):
            raise ValueError("client_cert and client_key go together")
        return self


class KubernetesCluster(Strict):
    kubeconfig: str | None = None
    context: str | None = None
    in_cluster: bool = False
    eks: Annotated[str, matching(r"[0-9A-Za-z][\w-]{0,99}", "an EKS cluster's name")] | None = None
    region: Region | None = None
    pod_networks: Annotated[tuple[Network, ...], OneOrMore] = ()
    exclusive: bool = False

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(map(bool, (self.kubeconfig, self.in_cluster, self.eks))) != 1:
            raise ValueError("expected exactly one of kubeconfig, in_cluster and eks")
        return self


class ServiceRule(Strict):
    critical_for: Duration | None = None


class Zombies(Strict):
    critical_for: Duration | None = None
    services: dict[str, ServiceRule] = Field({})
    ignore: Annotated[tuple[str, ...], OneOrMore] = ()
    agent_networks: Annotated[tuple[Network, ...], OneOrMore] = ()
    agent_scheme: Literal["http", "https"] | None = None
    agent_port: Port | None = None
    agent_server_name: str | None = None

    def critical_for_service(self, name: str) -> float | None:
        return self.services[name].critical_for if name in self.services else self.critical_for


class ConsulCluster(Endpoint):
    ports = (8500, 8501)

    namespace: Annotated[str, matching(r"\*|[\w-]{1,64}", "a namespace, or * for all")] | None = None
    partition: Name | None = None
    zombies: Zombies = Zombies()
    kubernetes: Annotated[tuple[KubernetesCluster, ...], OneOrMore] = Field((), max_length=100)


class NomadCluster(Endpoint):
    ports = (4646, 4646)

    region: Name | None = None
    management_token: SecretStr | None = None
    server_port: Port = 4646


class Config(Strict):
    accounts: tuple[Account, ...] = Field((Account(),), max_length=100)
    grace: Duration = 600
    limits: Limits = Limits()
    retention: Duration = Field(90 * 86400, ge=86400)
    consul: tuple[ConsulCluster, ...] = Field((), max_length=100)
    nomad: tuple[NomadCluster, ...] = Field((), max_length=100)

    @field_validator("consul", "nomad")
    @classmethod
    def _distinct(cls, clusters: tuple[Any, ...]) -> tuple[Any, ...]:
        # Leases and ledgers go by name, so one cluster under two names would have two actors.
        for key in ("name", "address"):
            within = ("region", "partition") if key == "address" else ()
            values = [tuple(getattr(cluster, name, None) for name in (key, *within)) for cluster in clusters]
            if len(set(values)) < len(values):
                raise ValueError(f"two clusters have the same {key}")
        return clusters

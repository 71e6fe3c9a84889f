"""A simulated instance."""

from dataclasses import dataclass, field

OPERATOR = "an operator"


@dataclass(eq=False, kw_only=True)
class Host:
    """An instance, as it truly is."""

    id: str
    address: str
    group: str
    zone: str
    version: int
    launched: float
    boots_at: float | None
    """When its agents start. None once they have, and on an image whose agents never do."""
    state: str = "running"
    lifecycle: str = "Pending"
    lifecycle_until: float = 0
    origin: str = "EC2"
    destination: str = "EC2"
    """With `origin`, its last move between EC2, its group and the warm pool."""
    booted: bool = False
    cut_off: bool = False
    down_at: float = 0
    tagged: int | None = None
    """The moment from which it has had the tag `fleetmend=ignore`."""
    let_go: int | None = None
    """The moment at which fleetmend released or terminated it."""
    deadlines: dict[str, float] = field(default_factory=dict)
    """By when its work must be gone, for each notice that it has had."""
    spot_ends: float | None = None
    starts_again: float | None = None

    @property
    def up(self):
        return self.state == "running" and self.booted and not self.cut_off

    @property
    def in_service(self):
        return self.lifecycle in ("Pending", "Pending:Wait", "InService")

    @property
    def leaving(self):
        return not self.in_service or self.spot_ends is not None

    def __repr__(self):
        return f"{self.group.removeprefix('prod-')}-{int(self.id[2:], 16)}"

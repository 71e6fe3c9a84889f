"""Some situations need several things at once, which chance alone seldom brings. So every other seed has a theme."""

from dataclasses import dataclass, field

from lab.simulation.fleet.setup import LAYOUTS

_WITH_CONSUL = LAYOUTS[1:]


@dataclass(frozen=True)
class Theme:
    """`setup` has the choices for some of the setup's fields. The `events` become many times as likely."""

    setup: dict = field(default_factory=dict)
    events: tuple[str, ...] = ()


LAUNCHES = Theme(
    {"launch_hook": [True], "abandon": [True], "warm_pool": [True, False], "heartbeat_timeout": [300]},
    ("bad_launch", "warm_up", "instance_refresh"),
)
RETURNS = Theme(
    {"layout": _WITH_CONSUL, "hooked": [True], "warm_pool": [True]},
    ("scale_in", "scale_out", "drain_by_hand", "operator_sets_maintenance", "operator_cancels_a_drain", "interrupt"),
)
ZONES = Theme(
    {"zones": [3], "clients": [4, 5], "warm_pool": [False]},
    ("roll", "zone_fails", "heal", "cancel", "interrupt"),
)
THEMES = (Theme(), LAUNCHES, Theme(), RETURNS, Theme(), ZONES)

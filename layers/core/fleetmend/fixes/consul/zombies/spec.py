"""How consul-zombies is called, and what it needs."""

from fleetmend.core.checks import Check
from fleetmend.core.options import Option
from fleetmend.core.spec import Spec
from fleetmend.core.values import Duration, Verbatim, seconds

SPEC = Spec(
    name="consul-zombies",
    module="fleetmend.fixes.consul.zombies.fix",
    systems=("consul",),
    options=(
        Option(name="service", help="only this service", metavar="NAME", many=True, field="services"),
        Option(
            name="critical_for",
            help="also remove an entry that has been critical for this long, if nothing says that it runs",
            type=Duration,
            metavar="TIME",
            parse=seconds,
            field="critical_for",
        ),
        Option(name="id", help="remove this one instance, on your word", type=Verbatim, only_once=True, field="id"),
        Option(name="node", help="the Consul node that has that id", type=Verbatim, only_once=True, field="node"),
    ),
    checks=(
        Check("fleetmend.fixes.consul.doctor:examine", needs=("service:write", "kubernetes")),
        Check("fleetmend.fixes.nomad.doctor:examine"),
    ),
    undo="fleetmend.fixes.consul.zombies.undo",
)

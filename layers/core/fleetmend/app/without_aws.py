"""Where no AWS is set up, the fixes that need it are left out by name, and the others run."""

from collections.abc import Iterable
from typing import TypedDict

from fleetmend.core.context import Context
from fleetmend.core.errors import NoRegion
from fleetmend.core.spec import Spec

_WHY = "it needs AWS, and none is set up"


class LeftOut(TypedDict):
    """A configured fix that did not run."""

    fix: str
    why: str
    remedy: str


def lacks_aws(spec: Spec, context: Context) -> bool:
    return context.without_aws and spec.needs_aws(context.config)


def left_out(specs: Iterable[Spec], context: Context) -> list[LeftOut]:
    lacking = (spec for spec in specs if lacks_aws(spec, context))
    return [LeftOut(fix=spec.name, why=_WHY, remedy=_remedy(spec, context)) for spec in lacking]


def sentence_about(one: LeftOut) -> str:
    return f"{one['fix']} is left out: {one['why']}. To run it, {one['remedy']}."


def refuse_without_aws(spec: Spec, context: Context) -> None:
    if lacks_aws(spec, context):
        raise NoRegion(f"{spec.name} needs AWS, and there is no AWS region: {_remedy(spec, context)}")


def _remedy(spec: Spec, context: Context) -> str:
    if not context.config.accounts:
        return "take `accounts: []` out of the config and set AWS_REGION, if its hosts are on EC2 after all"
    if spec.needs_aws(context.config.model_copy(update={"accounts": ()})):
        return "set AWS_REGION"
    return "set AWS_REGION, or `accounts: []` in the config if no host is on EC2"

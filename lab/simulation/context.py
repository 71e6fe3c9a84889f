"""A `Context` over models."""

from fleetmend.core.context import Context
from fleetmend.core.settings import Settings
from fleetmend.systems.remote.ssm import Ssm


def context_over(config, store, *, clock, provider=None, aws=None, references=None, **more):
    """Scripts go through the real SSM transport, to whatever `aws` is."""
    return Context(
        config=config,
        settings=Settings(),
        store=store,
        provider=provider,
        transport=lambda script: Ssm(aws, f"{config.stack}-{script.name}"),
        aws=aws,
        references=references,
        clock=clock,
        **more,
    )

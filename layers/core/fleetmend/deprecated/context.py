"""The released `Context`, which also loaded itself and ran fixes."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence

from fleetmend.app.context import load_context
from fleetmend.app.runner import run_pass
from fleetmend.core import context as current
from fleetmend.core.config import Config
from fleetmend.core.errors import NothingToRun
from fleetmend.core.hosts import Provider
from fleetmend.core.model import Report, Request
from fleetmend.core.settings import Settings
from fleetmend.core.state import Clock, Store
from fleetmend.fixes.registry import spec_of
from fleetmend.systems.remote.ssm import Ssm

log = logging.getLogger("fleetmend")

NOTHING_FITS = NothingToRun.OPENING.removesuffix(": ")


class Context(current.Context):
    """Its provider is called `ec2`, and its transport is always SSM."""

    def __init__(
        self,
        config: Config,
        store: Store,
        aws: current.AwsApi,
        ec2: Provider,
        references: current.ReferenceReader,
        clock: Clock,
        progress: Callable[[str], None] = log.debug,
        run_id: str | None = None,
    ) -> None:
        super().__init__(
            config=config,
            settings=Settings.read(os.environ),
            store=store,
            provider=ec2,
            transport=lambda script: Ssm(self.aws, f"{self.config.stack}-{script.name}"),
            aws=aws,
            references=references,
            clock=clock,
            progress=progress,
        )
        self.run_id = run_id or self.run_id

    @property
    def ec2(self) -> Provider:
        return self.provider

    @ec2.setter
    def ec2(self, provider: Provider) -> None:
        self.provider = provider

    @classmethod
    def load(cls, environ: Mapping[str, str]) -> "Context":
        real = load_context(Settings.read(environ))
        context = cls(real.config, real.store, real.aws, real.provider, real.references, real.clock)
        context.flags = real.flags
        return context

    def configured(self, name: str) -> bool:
        return spec_of(name).is_configured(self.config)

    def run(self, names: Sequence[str], request: Request, run: str, deadline: float) -> Report:
        return run_pass(self, names, request, run, deadline)

"""Builds a `Context` from the real things: the config, the store, EC2 and SSM."""

import time

from fleetmend.app.commands import flags_in_function
from fleetmend.app.modes import with_both_names_alike
from fleetmend.core.config import Config
from fleetmend.core.config_source import config_from
from fleetmend.core.context import Context
from fleetmend.core.errors import UsageError
from fleetmend.core.settings import Settings
from fleetmend.core.values import nearest
from fleetmend.fixes.registry import BUILT_IN
from fleetmend.store import store_for
from fleetmend.systems.aws import Aws
from fleetmend.systems.ec2 import Ec2
from fleetmend.systems.references import References
from fleetmend.systems.remote.ssm import Ssm


def load_context(settings: Settings) -> Context:
    aws = Aws()
    return _context(_read_config(settings, aws), settings, aws)


def context_without_config(settings: Settings) -> Context:
    """For what needs only the store and AWS, and must work while the config cannot be read."""
    return _context(Config(), settings, Aws())


def _read_config(settings: Settings, aws: Aws) -> Config:
    source = settings.config
    text = References(aws, settings).file(source, "config") if source else ""
    if source and not text.strip():
        raise UsageError(f"{source}: the config is empty")
    config = config_from(text, settings, source or "environment")
    # This asks no plugin, so that a config is as valid where one is installed as where it is not.
    built_in = [spec.name for spec in BUILT_IN]
    if misplaced := sorted(config.plugins.keys() & built_in):
        raise UsageError(f"{source}: plugins: {misplaced[0]} is no plugin; its limits go under `fixes`")
    if unknown := sorted(config.fixes.keys() - {*built_in, *config.plugins}):
        hint = nearest(unknown[0], [*built_in, *config.plugins])
        raise UsageError(f"{source}: fixes: unknown fix {unknown[0]!r}; {hint} (a plugin needs its section)")
    return with_both_names_alike(config, source)


def _without_aws(config: Config, aws: Aws) -> bool:
    lists_accounts = "accounts" in config.model_fields_set and config.accounts
    return not lists_accounts and not aws.is_set_up


def _context(config: Config, settings: Settings, aws: Aws) -> Context:
    return Context(
        config=config,
        settings=settings,
        store=store_for(settings, aws.client),
        provider=Ec2(config.accounts, aws),
        transport=lambda script: Ssm(aws, f"{config.stack}-{script.name}"),
        aws=aws,
        references=References(aws, settings),
        clock=time.time,
        flags=flags_in_function(settings),
        without_aws=_without_aws(config, aws),
    )

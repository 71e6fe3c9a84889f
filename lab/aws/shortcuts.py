"""Spares the tests work that moto and boto3 would do again and again. No answer changes."""

import os
import threading
from functools import cache
from unittest import mock

import boto3
import botocore.session
import moto.backends
import moto.core.responses
from botocore.retries.standard import ExponentialBackoff
from moto.sqs.models import SQSBackend


def hurry_moto():
    # Functions take turns in one process, and each turn's new session would parse the service models again.
    botocore.session.create_loader = cache(botocore.session.create_loader)
    # moto counts the whole queue to answer this for each message, and no lab outlasts a retention period.
    SQSBackend.is_message_valid_based_on_retention_period = lambda *_: True
    # For each request, it lists its own folder and the methods of a class.
    modules = list(moto.backends.list_of_moto_modules())
    moto.backends.list_of_moto_modules = lambda: modules
    moto.core.responses.method_names_from_class = cache(moto.core.responses.method_names_from_class)


def shared_clients():
    """A context in which a client is made once for the same arguments and variables, and not in every pass."""
    make, made, making = boto3.Session.client, {}, threading.Lock()

    def client(session, *arguments, config=None, **options):
        # With `get`, because a function's turn in another thread may take a variable away meanwhile.
        variables = [(name, os.environ.get(name)) for name in sorted(os.environ) if name.startswith("AWS_")]
        key = repr((session.region_name, variables, arguments, options, config and config._user_provided_options))
        with making:  # moto's executions share one session, which two threads must not use at once.
            if key not in made:
                made[key] = make(session, *arguments, config=config, **options)
        return made[key]

    return mock.patch.object(boto3.Session, "client", client)


def hurried_retries(pace):
    """A context in which boto3 waits only this share of its time before it repeats a call."""
    delay = ExponentialBackoff.delay_amount
    return mock.patch.object(ExponentialBackoff, "delay_amount", lambda *arguments: delay(*arguments) * pace)

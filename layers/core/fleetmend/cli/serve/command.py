"""Starts the server and its listener, and ends them on a signal."""

import gc
import logging
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import BaseModel

from fleetmend.cli.place import Place
from fleetmend.cli.serve.listener import Listener
from fleetmend.cli.serve.log import LineFormatter
from fleetmend.cli.serve.server import Server
from fleetmend.core.errors import UsageError
from fleetmend.core.values import Strict
from fleetmend.core.work import Record
from fleetmend.fixes.registry import BUILT_IN


def serve(args: Namespace, place: Place) -> int:
    if place.stack_name is not None:
        raise UsageError("serve takes no --stack: a stack has its own schedule")
    server = Server(place, args.fixes, mode=args.mode, every=args.every)
    with _logging(as_json=args.json), suppress(KeyboardInterrupt):
        server.check()
        _load_everything()
        with Listener(args.listen, health=server.objection_to_health, registry=server.metrics.registry) as listener:
            server.begin(listener.address)
            try:
                server.run()
            finally:
                all_ended = server.stop()
            if not all_ended:
                os._exit(0)  # An orderly exit would wait for the calls that hang.
    return 0


def _load_everything() -> None:
    """Modules and validators are built on first use, which two threads must not do at once."""
    for spec in BUILT_IN:
        spec.load()
    models: list[type[BaseModel]] = [Strict, Record]
    for model in models:
        model.model_rebuild(raise_errors=False)
        models += model.__subclasses__()
    gc.freeze()  # The collection after each sweep need not walk any of this.


@contextmanager
def _logging(*, as_json: bool) -> Iterator[None]:
    """Only fleetmend's own lines: a library's could quote a URL."""
    logger = logging.getLogger("fleetmend")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(LineFormatter(as_json=as_json))
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
